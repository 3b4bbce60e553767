"""Each folder here holds what users wrote against a release, and may never be edited.

A later change that fails one of those tests is a break: mend the change. New API gets a new folder.
"""

import hashlib
from pathlib import Path

import pytest

DIGESTS = {
    "v0_1": "8f82e368f2349ef9a9e9f03f0b9c9f91db1886b6633297166a3df1b3c991b352",
    "v0_2": "304be466382ae853e7068c1b9d2ffeca7bc659aab15932a4b7685cee27dcd715",
}


@pytest.mark.parametrize("release", DIGESTS)
def test_the_files_of_a_release_are_unchanged(release):
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, Path(__file__).with_name(release).iterdir())):
        digest.update(file.name.encode() + b"\0" + file.read_bytes())
    assert digest.hexdigest() == DIGESTS[release]
