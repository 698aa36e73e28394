//! Every documented item of the first release that needs an optional feature, by its path and signature.
//!
//! Nothing here is run: the test is that it compiles. Do not edit it to follow a change of the interface.
//! The other items are in the workspace's `tests/released/core.rs`.

#![allow(dead_code, clippy::type_complexity)]

#[cfg(feature = "async")]
mod asynchronous {
    use std::fmt::Debug;
    use std::io;
    use std::panic::{RefUnwindSafe, UnwindSafe};

    use futures_util::io::{AsyncRead, AsyncWrite};
    use tfarrow_core::{AsyncRecordReader, AsyncRecordWriter, Error, Payload, Raw};

    fn traits()
    where
        AsyncRecordReader<&'static [u8]>: Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe,
        AsyncRecordWriter<Vec<u8>>: Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe,
    {
    }

    async fn reader<R: AsyncRead + Unpin, T: Payload>(reader: &mut AsyncRecordReader<R>) {
        let _: fn(R) -> AsyncRecordReader<R> = AsyncRecordReader::new;
        let _: fn(AsyncRecordReader<R>, u64) -> AsyncRecordReader<R> =
            AsyncRecordReader::with_max_record_size;
        let _: Result<Option<T>, Error> = reader.read::<T>().await;
    }

    async fn writer<W: AsyncWrite + Unpin>(mut writer: AsyncRecordWriter<W>, value: &impl Payload) {
        let _: fn(W) -> AsyncRecordWriter<W> = AsyncRecordWriter::new;
        let _: io::Result<()> = writer.write_record(value).await;
        let _: io::Result<W> = writer.finish().await;
    }

    fn futures_can_be_sent(mut reader: AsyncRecordReader<&[u8]>, mut writer: AsyncRecordWriter<Vec<u8>>) {
        fn send(_: impl Send) {}
        send(reader.read::<Raw>());
        send(writer.write_record(&Raw::default()));
        send(writer.finish());
    }
}

#[cfg(feature = "ndarray")]
fn arrays<T: tfarrow_core::tensor::Element, D: ndarray::Dimension>() {
    use tfarrow_core::proto::TensorProto;
    use tfarrow_core::tensor::{TensorError, from_ndarray, to_ndarray};

    let _: fn(&ndarray::ArrayRef<T, D>) -> TensorProto = from_ndarray::<T, D>;
    let _: fn(&TensorProto) -> Result<ndarray::ArrayD<T>, TensorError> = to_ndarray::<T>;
}

#[cfg(feature = "png")]
fn png() {
    let _: fn(&[u8], u32, u32) -> std::io::Result<Vec<u8>> = tfarrow_core::events::encode_png;
}
