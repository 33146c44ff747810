"""A bucket's objects. They lie in a folder, which stands in for a mount in most tests."""

import base64
import itertools
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field

import google_crc32c

from tests.rig.google.server import now
from tests.rig.network import Slice

_generations = itertools.count(time.time_ns() // 1000)


@dataclass
class Version:
    """One generation of an object."""

    attributes: dict = field(default_factory=dict)
    generation: int = field(default_factory=lambda: next(_generations))
    metageneration: int = 1
    created: str = field(default_factory=now)
    stamp: tuple | None = None
    """Its file's state, by which a job's write straight to the folder is noticed."""
    crc32c: str = ""


def crc32c(chunks):
    checksum = google_crc32c.Checksum()
    for chunk in chunks:
        checksum.update(chunk)
    return base64.b64encode(checksum.digest()).decode()


def _names_in(folder, start):
    """A link is an object of its own, wherever it leads."""
    yield start
    with suppress(FileNotFoundError, NotADirectoryError):  # a job may remove it meanwhile
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                yield from _names_in(entry.path, f"{start}{entry.name}/")
            elif entry.is_symlink() or entry.is_file():
                yield start + entry.name


class Bucket:
    def __init__(self, fields, folder, policy):
        self.fields, self.folder, self.policy = fields, folder, policy
        # FUSE shows no folder without its `name/` object, nor anything under it (gcsfuse's
        # "Files and directories"). Such objects wait here, outside the folder.
        self.unseen = {}
        self._versions = {}
        folder.mkdir(parents=True)

    def names(self, prefix=""):
        top = prefix[: prefix.rfind("/") + 1].lstrip("/")
        seen = _names_in(self.folder / top, top) if (self.folder / top).is_dir() else []
        return sorted(name for name in {*seen, *self.unseen} - {""} if name.startswith(prefix))

    def has(self, name):
        path = self.folder / name
        if name in self.unseen or path.is_symlink():
            return name in self.unseen or not name.endswith("/")
        return path.is_dir() if name.endswith("/") else path.is_file()

    def read(self, name):
        if name in self.unseen or name.endswith("/"):
            return self.unseen.get(name, b"")
        return b"" if self._link(name) else (self.folder / name).read_bytes()

    def slice(self, name, start, size):
        if name in self.unseen or not size:
            return self.unseen.get(name, b"")[start : start + size]
        return Slice((self.folder / name).open("rb"), start, size)

    def write(self, name, data, attributes=None):
        self.unseen[name] = data
        self._versions[name] = Version(attributes or {})
        self._settle(self._unseen_under(name) if name.endswith("/") else [name])

    def reveal(self, prefix, implicit_dirs):
        """A mount's root always exists, and with `--implicit-dirs` so does every folder."""
        (self.folder / prefix).mkdir(parents=True, exist_ok=True)
        for name in self._unseen_under(prefix) if implicit_dirs else ():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        self._settle(self._unseen_under(""))

    def delete(self, name):
        self._versions.pop(name, None)
        if name in self.unseen:
            del self.unseen[name]
        elif name.endswith("/"):
            for other in self.names(name)[1:]:
                self.version(other).stamp = None
                self.unseen[other] = self.read(other)
            shutil.rmtree(self.folder / name)
        else:
            (self.folder / name).unlink()

    def version(self, name):
        stamp = self._stamp(name)
        if name not in self._versions or self._versions[name].stamp != stamp:
            link = self._link(name)  # which the job made, so it is described as FUSE stores one
            attributes = {"metadata": {"gcsfuse_symlink_target": link}} if link else {}
            self._versions[name] = Version(attributes, stamp=stamp)
        return self._versions[name]

    def describe(self, name):
        version = self.version(name)
        size = version.stamp[0] if version.stamp else len(self.read(name))
        if not version.crc32c:
            content = self.slice(name, 0, size)
            with suppress(ConnectionAbortedError):
                version.crc32c = crc32c(content if isinstance(content, Slice) else [content])
        return version.attributes | {
            "crc32c": version.crc32c or crc32c([]),
            "bucket": self.fields["name"],
            "name": name,
            "size": str(size),
            "generation": str(version.generation),
            "metageneration": str(version.metageneration),
            "timeCreated": version.created,
            "updated": version.created,
        }

    def _unseen_under(self, prefix):
        return sorted(name for name in self.unseen if name.startswith(prefix))

    def _settle(self, names):
        """Move into the folder those of these objects that a mount would show."""
        for name in names:
            path, is_folder = self.folder / name, name.endswith("/")
            if path.parent.is_dir() and not (path.is_file() if is_folder else path.is_dir()):
                version, content = self.version(name), self.unseen.pop(name)
                if is_folder:
                    path.mkdir(exist_ok=True)
                else:
                    path.unlink(missing_ok=True)  # a download under way keeps its generation
                    path.write_bytes(content)
                version.stamp = self._stamp(name)

    def _stamp(self, name):
        if name in self.unseen or name.endswith("/"):
            return None
        found = (self.folder / name).lstat()
        return 0 if self._link(name) else found.st_size, found.st_mtime_ns, found.st_ino

    def _link(self, name):
        path = self.folder / name
        return str(path.readlink()) if name not in self.unseen and path.is_symlink() else ""
