"""Files that are converted for a browser."""

import subprocess
from pathlib import Path

from oloproof import media_file
from oloproof.workbench import pages


def test_a_converted_file_lasts_until_its_reply_is_sent(tmp_path):
    tone = ["ffmpeg", "-nostdin", "-v", "error", "-f", "lavfi", "-i", "sine=d=0.2"]
    subprocess.run([*tone, tmp_path / "tone.flac"], check=True)
    reply = pages._converted(media_file(tmp_path / "tone.flac"))
    pages._as_webm.cache_clear()
    path = Path(reply.path)
    assert b"webm" in path.read_bytes()[:64]
    del reply
    assert not path.exists()
