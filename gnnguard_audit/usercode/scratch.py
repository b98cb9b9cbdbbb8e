"""One run's private view of the file system.

Training loops save their best epoch under a fixed name and load it again. Runs side by side must not load
each other's, and none may overwrite the owner's own file, which is often the target. So what a run writes
to /a/b goes to <root>/a/b. Beside it there are links to the real files, or copies of them.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from gnnguard_audit.usercode.view import KeptView, copy_whole, link, listed


class Scratch:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.shown: Path | None = None
        self._whole: set[str] = set()  # real paths under which a name that the view lacks is absent

    def mirror(self, path: Path) -> Path:
        return self.root.joinpath(path.drive.strip(":\\"), *path.parts[1:])

    def real(self, path: Path) -> Path:
        """The path that one in the view stands for. Any other stands for itself."""
        if not path.is_relative_to(self.root) or path == self.root:
            return Path(path.anchor) if path == self.root else path
        first, *rest = path.relative_to(self.root).parts
        return Path(f"{first}:\\", *rest) if path.drive else Path("/", first, *rest)

    def show(self, view: KeptView, folder: Path, sources: Iterable[Path]) -> None:
        """Makes the folder's mirror a working folder in which any program finds its relative paths."""
        self.shown, self._whole = folder, view.arrange(folder, sources)

    def find(self, path: Path) -> Path:
        """Where the run has a real path now."""
        mirror = self.mirror(path)
        copy, step = str(self.root), ""
        for name, real_name in zip(mirror.parts[-len(path.parts) :], path.parts, strict=True):
            above, step = step, os.path.join(step, real_name)
            copy = os.path.join(copy, name) if above or path.drive else copy
            if not os.path.lexists(copy):
                return mirror if step in self._whole or above in self._whole else path
            if os.path.islink(copy) and os.readlink(copy) == step:
                return path
        return mirror

    def find_whole(self, folder: Path) -> Path:
        """`find`, for a folder that is to be listed."""
        found = self.find(folder)
        if found != folder and str(folder) not in self._whole and found.is_dir():
            self._link(folder)
        return found

    def take(self, path: Path, content: bool) -> Path:
        """Where the run may change a real path. With `content`, a file there holds what the real one does."""
        for step in (*reversed(path.parents), path):
            if self.find(step) != step or not os.path.lexists(step):
                continue
            copy, linked = self.mirror(step), self._is_link(step)
            if linked:
                copy.unlink()
            if step.is_dir():
                copy.mkdir(parents=True)
                if linked:
                    self._link(step)
            elif content and step.is_file():
                copy_whole(str(step), str(copy), self.root)
            else:
                copy.touch()
        return self.find_whole(path) if path.is_dir() else self.mirror(path)

    def forget(self, path: Path) -> None:
        """The run has removed it, so the real one must not show again."""
        self._whole.add(str(path))

    def made(self) -> Iterator[Path]:
        """The files of the view that the real file system lacks, by their real paths."""
        for folder, _, names in os.walk(self.root):
            paths = (self.real(Path(folder, name)) for name in names)
            yield from (path for path in paths if not os.path.lexists(path) and not self._is_link(path))

    def written(self, since: int) -> Iterator[tuple[int, Path, Path]]:
        for folder, _, names in os.walk(self.root):
            for path in (os.path.join(folder, name) for name in names):
                if stat.S_ISREG((status := os.lstat(path)).st_mode) and status.st_mtime_ns >= since:
                    yield status.st_mtime_ns, self.real(Path(path)), Path(path)

    def _is_link(self, path: Path) -> bool:
        return (copy := self.mirror(path)).is_symlink() and copy.readlink() == path

    def _link(self, folder: Path) -> None:
        mirror = str(self.mirror(folder))
        for entry in listed(folder):
            if entry.path not in self._whole:
                link(entry.path, os.path.join(mirror, entry.name), self.root)
        if os.access(folder, os.R_OK):
            self._whole.add(str(folder))
