//! `tfarrow_cluster`.

use tfarrow_sql::{Error, SessionOptions};

fn functions() {
    let _: fn(&str, &mut SessionOptions) -> Result<(), Error> = tfarrow_cluster::connect;
}
