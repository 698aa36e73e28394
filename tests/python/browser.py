"""A real browser, and text that would run in it if a page took it for markup."""

import os
import shutil
import subprocess

HOSTILE = '</code><script>document.title="ran"</script><img src=x onerror="document.title=`ran`">'


def chromium(folder, *arguments):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --hide-scrollbars --window-size=1200,800"
    sandbox = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [shutil.which("chromium"), *flags.split(), *sandbox, f"--user-data-dir={folder}/profile", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
