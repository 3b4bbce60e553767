import shutil

import pytest

from tests.harness import ROOT, run


@pytest.fixture
def git_url(tmp_path):
    """The URL of a repository that has the working tree as it stands."""
    repository = tmp_path / "repository"
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.stdout.split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        run("git", *command, cwd=repository)
    return repository.as_uri()
