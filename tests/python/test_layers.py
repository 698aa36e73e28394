"""The check that a crate's top-level modules depend on each other in one direction only."""

import subprocess
import sys
from pathlib import Path

import pytest

LAYERS = Path(__file__).parents[2] / ".ci" / "layers.py"

# Each crate is the text of its files. In all of them `a` uses `b`.
CYCLES = {
    "direct": {"b.rs": "use crate::a::A;"},
    "indirect": {"b.rs": "fn f() { crate::c::g() }", "c.rs": "use crate::{a::A, d::{D, E}};", "d.rs": ""},
    "through a re-export": {"lib.rs": "mod a; mod b; pub use a::{A, Other};", "b.rs": "use crate::Other;"},
    "through super": {"b.rs": "use super::a::A;"},
    "through super, from a submodule": {"b/mod.rs": "mod inner;", "b/inner.rs": "use super::super::a::A;"},
    "through super, from an inline module": {"b.rs": "mod tests { use super::super::a::A; }"},
}
NO_CYCLES = {
    "one way": {"b.rs": "pub struct B;"},
    "comment": {"b.rs": "/// Unlike [`crate::a::A`].\npub struct B; // crate::a"},
    "string": {"b.rs": r'const B: &str = "\" crate::a::A";'},
    "raw string": {"b.rs": 'const B: &str = r#"" crate::a::A"#;'},
    "string after a quote character": {"b.rs": """const B: (char, &str) = ('"', "crate::a::A");"""},
    "super that stays in the module": {"b/mod.rs": "mod a; mod inner;", "b/inner.rs": "use super::a::A;"},
}


def check(crate, files):
    for name, text in ({"lib.rs": "", "a.rs": "use crate::b::B;"} | files).items():
        path = crate / "src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return subprocess.run([sys.executable, LAYERS, crate], capture_output=True, text=True)


@pytest.mark.parametrize("case", CYCLES)
def test_a_cycle_fails_and_its_modules_are_named(tmp_path, case):
    done = check(tmp_path, CYCLES[case])
    assert (done.returncode, done.stderr) == (1, "")
    named = done.stdout.split("depend on each other: ")[1].strip().split(" -> ")
    assert set(named) == ({"a", "b", "c"} if case == "indirect" else {"a", "b"})


@pytest.mark.parametrize("case", NO_CYCLES)
def test_a_crate_without_a_cycle_passes(tmp_path, case):
    done = check(tmp_path, NO_CYCLES[case])
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
