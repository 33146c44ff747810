"""S3's reads of objects, in flat memory and with the ETags, checksums and names that S3 gives.

moto still stores the objects. The rules are those of S3's API reference.
"""

import base64
import hashlib
import os
import re
from itertools import accumulate
from urllib.parse import quote_plus

from awscrt import checksums
from moto.s3.models import FakeKey
from werkzeug.wrappers import Response

from tests.rig.network import CHUNK, Slice

from .wire import AwsError, element

READS = ("GetObject", "HeadObject")
WRITES = ("PutObject", "CopyObject", "CompleteMultipartUpload")


def find(backend, call):
    bucket = backend.buckets.get(call.params["Bucket"])
    key = bucket and backend.get_object(bucket.name, call.params["Key"])
    return key if isinstance(key, FakeKey) else None


def note_write(key):
    """Under KMS an ETag looks as ever, but is no MD5 of the content."""
    if key.encryption == "aws:kms":
        _, dash, parts = key.etag.strip('"').partition("-")
        key._etag = os.urandom(16).hex() + dash + parts


def adopt(backend, bucket, name, path, part_size):
    """Store a file as AWS CLI v2 would have, but without a copy of it in memory."""
    key, size = backend.put_object(bucket, name, b""), path.stat().st_size
    key._value_buffer, key.contentsize = path.open("rb"), size
    crc, md5s = 0, []
    while part := key._value_buffer.read(part_size):
        crc = checksums.crc64nvme(part, crc)
        md5s.append(hashlib.md5(part).digest())
    key._etag = f"{hashlib.md5(b''.join(md5s)).hexdigest()}-{len(md5s)}"
    key.checksum_algorithm, key.checksum_type = "CRC64NVME", "FULL_OBJECT"
    key.checksum_value = base64.b64encode(crc.to_bytes(8)).decode()


def read(key, call, request, network):
    if request.headers.get("If-Match", key.etag).strip('"') != key.etag.strip('"'):
        message = "At least one of the pre-conditions you specified did not hold"
        raise AwsError("PreconditionFailed", message, 412)
    headers = {**key.metadata, **key.response_dict, "Accept-Ranges": "bytes"}
    headers = {name: value for name, value in headers.items() if "checksum" not in name.lower()}
    if span := _span(key, request):
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{key.size}"
    elif request.headers.get("x-amz-checksum-mode") == "ENABLED" and key.checksum_algorithm:
        parts = f"-{key.checksum_parts}" if key.checksum_type == "COMPOSITE" else ""
        headers[f"x-amz-checksum-{key.checksum_algorithm.lower()}"] = key.checksum_value + parts
        headers["x-amz-checksum-type"] = key.checksum_type or "FULL_OBJECT"
    status, span = (206, span) if span else (200, range(key.size))
    headers["content-length"] = str(len(span))
    body = network.carry(_content(key, span)) if call.name == "GetObject" else iter(())
    return Response(body, status, headers)


def encoded_versions(backend, query):
    """ListObjectVersions with `EncodingType=url`, which moto ignores.

    The provider empties a bucket by it. It would decode `a+b` to `a b`, and delete that for ever.
    """
    if query["Bucket"] not in backend.buckets:
        raise AwsError("NoSuchBucket", "The specified bucket does not exist", 404)
    versions, _, markers, next_key, next_version = backend.list_object_versions(
        query["Bucket"],
        key_marker=query.get("key-marker"),
        max_keys=int(query.get("max-keys", 1000)),
        prefix=query.get("prefix", ""),
        version_id_marker=query.get("version-id-marker"),
    )
    xml = element("EncodingType", "url") + element("IsTruncated", str(bool(next_key)).lower())
    for tag, entries in (("Version", versions), ("DeleteMarker", markers)):
        for entry in entries:
            name = element("Key", quote_plus(entry.name, "/"))
            xml += element(tag, name + element("VersionId", entry.version_id))
    if next_key:
        xml += element("NextKeyMarker", quote_plus(next_key, "/"))
        xml += element("NextVersionIdMarker", next_version)
    return Response(element("ListVersionsResult", xml), mimetype="text/xml")


def _span(key, request):
    if number := int(request.args.get("partNumber", 0)):
        ends = [0, *accumulate(key.multipart.completed_part_sizes if key.multipart else [key.size])]
        if number >= len(ends):
            raise AwsError("InvalidPartNumber", "The requested partnumber is not satisfiable", 416)
        return range(ends[number - 1], ends[number])
    if not (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))):
        return None
    if int(asked[1]) >= key.size:
        raise AwsError("InvalidRange", "The requested range is not satisfiable", 416)
    return range(int(asked[1]), min(int(asked[2] or key.size) + 1, key.size))


def _content(key, span):
    if key.size <= CHUNK:
        return key.value[span.start : span.stop]
    key._value_buffer.flush()
    # A descriptor of its own, since moto closes the key's when the object is replaced.
    return Slice(os.fdopen(os.dup(key._value_buffer.fileno()), "rb"), span.start, len(span))
