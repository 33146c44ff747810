"""Cloud Storage. A bucket is a folder, which is also what Cloud Storage FUSE shows a job."""

import io
import re
import shutil
from pathlib import PurePosixPath

from tests.rig.google.project import NUMBER, Policy, check_labels
from tests.rig.google.server import now, require, serves

PAGE = 50
WRITER_ROLES = ("roles/storage.objectUser", "roles/storage.objectAdmin")


class Bucket:
    def __init__(self, fields, folder, policy):
        self.fields, self.folder, self.policy = fields, folder, policy
        # FUSE shows no folder without its `name/` object, nor anything under it (gcsfuse's
        # "Files and directories"). Such objects wait here, outside the folder.
        self.unseen = {}
        folder.mkdir(parents=True)

    def names(self):
        paths = self.folder.rglob("*")
        seen = [p.relative_to(self.folder).as_posix() + "/" * p.is_dir() for p in paths]
        return sorted({*seen, *self.unseen})

    def has(self, name):
        path = self.folder / name
        return name in self.unseen or (path.is_dir() if name.endswith("/") else path.is_file())

    def read(self, name):
        if name in self.unseen or name.endswith("/"):
            return self.unseen.get(name, b"")
        return (self.folder / name).read_bytes()

    def write(self, name, data):
        self.unseen[name] = data
        self.settle()

    def settle(self):
        for waiting in sorted(self.unseen):
            path = self.folder / waiting
            if path.parent.is_dir():
                content = self.unseen.pop(waiting)
                path.mkdir(exist_ok=True) if waiting.endswith("/") else path.write_bytes(content)

    def reveal(self, prefix, implicit_dirs):
        """A mount's root always exists, and with `--implicit-dirs` so does every folder."""
        (self.folder / prefix).mkdir(parents=True, exist_ok=True)
        for name in [name for name in self.unseen if name.startswith(prefix) and implicit_dirs]:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        self.settle()

    def delete(self, name):
        if name in self.unseen:
            del self.unseen[name]
        elif name.endswith("/"):
            inside = [other for other in self.names() if other.startswith(name) and other != name]
            self.unseen |= {other: self.read(other) for other in inside}
            shutil.rmtree(self.folder / name)
        else:
            (self.folder / name).unlink()

    def describe(self, name):
        plain = name not in self.unseen and not name.endswith("/")
        size = (self.folder / name).stat().st_size if plain else len(self.read(name))
        return {"bucket": self.fields["name"], "name": name, "size": str(size), "generation": "1"}


class Storage:
    def __init__(self, project, folder):
        self.project, self.folder = project, folder
        self.buckets = {}

    def add(self, fields):
        name = fields["name"]
        self.buckets[name] = Bucket(fields, self.folder / name, Policy(self.project))
        return self.buckets[name]

    def mount(self, name, email, prefix="", write=True, implicit_dirs=False):
        """Return the folder of a prefix, or None if that account may not use it so."""
        roles = WRITER_ROLES if write else (*WRITER_ROLES, "roles/storage.objectViewer")
        bucket, path = self.buckets.get(name), f"projects/_/buckets/{name}"
        # FUSE lists the bucket, and IAM checks that against the bucket's own name.
        needs = (path, f"{path}/objects/{PurePosixPath(prefix, 'any')}")
        if not (bucket and all(bucket.policy.allows(email, *roles, resource=one) for one in needs)):
            return None
        if implicit_dirs or prefix:
            bucket.reveal(prefix, implicit_dirs)
        return bucket.folder / prefix

    def open(self, bucket, object):
        return io.BytesIO(self.bucket(bucket).read(object))

    def leftovers(self):
        grants = [(name, g) for name, one in self.buckets.items() for g in one.policy.grants]
        return [f"bucket {name}" for name in self.buckets] + [f"grant {one}" for one in grants]

    def bucket(self, name):
        require(name in self.buckets, "The specified bucket does not exist.", 404)
        return self.buckets[name]

    @serves("storage.buckets.insert")
    def create_bucket(self, call):
        name = call.body["name"]
        # Cloud Storage's "Bucket names".
        valid = re.fullmatch(r"(?!goog)(?!.*google)[a-z0-9][a-z0-9_-]{1,61}[a-z0-9]", name)
        require(valid, f"Invalid bucket name: '{name}'")
        require(name not in self.buckets, "You already own this bucket.", 409)
        check_labels(call.body.get("labels", {}))
        fields = {"storageClass": "STANDARD"} | call.body
        fields |= {"id": name, "projectNumber": NUMBER, "timeCreated": now(), "updated": now()}
        fields["location"] = fields["location"].upper()
        return self.add(fields).fields

    @serves("storage.buckets.list")
    def list_buckets(self, call):
        return {"items": [bucket.fields for bucket in self.buckets.values()]}

    @serves("storage.buckets.get")
    def get_bucket(self, call, name):
        return self.bucket(name).fields

    @serves("storage.buckets.patch")
    def patch_bucket(self, call, name):
        fields = self.bucket(name).fields
        labels = fields.get("labels", {}) | call.body.get("labels", {})
        labels = {key: value for key, value in labels.items() if value is not None}
        check_labels(labels)
        fields |= {k: v for k, v in call.body.items() if v is not None} | {"labels": labels}
        return fields

    @serves("storage.buckets.delete")
    def delete_bucket(self, call, name):
        require(not self.bucket(name).names(), "The bucket you tried to delete is not empty.", 409)
        self.buckets.pop(name).folder.rmdir()
        return b""

    @serves("storage.buckets.getIamPolicy")
    def get_policy(self, call, name):
        return self.bucket(name).policy.get()

    @serves("storage.buckets.setIamPolicy")
    def set_policy(self, call, name):
        bucket = self.bucket(name)
        uniform = bucket.fields.get("iamConfiguration", {}).get("uniformBucketLevelAccess", {})
        plain = not any(binding.get("condition") for binding in call.body.get("bindings", []))
        require(
            plain or uniform.get("enabled"), "Conditions need uniform bucket-level access.", 412
        )
        return bucket.policy.set(call.body)

    @serves("storage.anywhereCaches.list")
    def list_caches(self, call, name):
        return {}

    @serves("storage.managedFolders.list")
    def list_managed_folders(self, call, name):
        return {}

    @serves("storage.buckets.getStorageLayout")
    def layout(self, call, name):
        return {"bucket": self.bucket(name).fields["name"]}

    @serves("storage.objects.insert")
    def upload(self, call, bucket_name):
        bucket, name = self.bucket(bucket_name), call.query["name"]
        require(call.query["uploadType"] == "media", "The stand-in takes simple uploads only.")
        require(".." not in PurePosixPath(name).parts and name[0] != "/", "Invalid object name.")
        taken = call.query.get("ifGenerationMatch") == "0" and bucket.has(name)
        require(not taken, "At least one of the pre-conditions you specified did not hold.", 412)
        bucket.write(name, call.body)
        return bucket.describe(name)

    @serves("storage.objects.get")
    def download(self, call, bucket_name, name):
        bucket = self.bucket(bucket_name)
        require(bucket.has(name), f"No such object: {bucket_name}/{name}", 404)
        return bucket.read(name) if call.query.get("alt") == "media" else bucket.describe(name)

    @serves("storage.objects.rewrite")
    def copy(self, call, bucket_name, name, new_bucket_name, new_name):
        if "rewriteToken" not in call.query:  # as for a large object
            return {"done": False, "rewriteToken": "more"}
        self.bucket(new_bucket_name).write(new_name, self.bucket(bucket_name).read(name))
        return {"done": True}

    @serves("storage.objects.delete")
    def delete_object(self, call, bucket_name, name):
        bucket = self.bucket(bucket_name)
        require(bucket.has(name), f"No such object: {bucket_name}/{name}", 404)
        bucket.delete(name)
        return b""

    @serves("storage.objects.list")
    def list_objects(self, call, bucket_name):
        bucket, after = self.bucket(bucket_name), call.query.get("pageToken", "")
        names = [
            n for n in bucket.names() if n.startswith(call.query.get("prefix", "")) and n > after
        ]
        page = {"items": [bucket.describe(name) for name in names[:PAGE]]} if names else {}
        return page | ({"nextPageToken": names[PAGE - 1]} if len(names) > PAGE else {})
