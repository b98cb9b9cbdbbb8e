"""What git does with a folder."""

import os
import subprocess

# Without the ignore rules of whoever runs the tests.
GIT = ("git", "-c", f"core.excludesFile={os.devnull}")


def staged(folder):
    """The files that `git add .` stages, in a repository that is made if there is none."""
    for arguments in (("init", "-q"), ("add", "."), ("ls-files", "-z")):
        output = subprocess.check_output([*GIT, *arguments], cwd=folder)
    return set(os.fsdecode(output).split("\0")) - {""}
