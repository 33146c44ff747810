"""AWS's wire protocols: which call a request is, whether it fits the model, and error replies."""

import json
import re
from dataclasses import dataclass
from urllib.parse import unquote
from xml.sax.saxutils import escape

from botocore.validate import ParamValidator
from moto.core.routing import get_service_router
from werkzeug.wrappers import Response

# Signing names that differ from botocore's name for the service.
MODELS = {
    "elasticfilesystem": "efs",
    "servicequotas": "service-quotas",
    "tagging": "resourcegroupstaggingapi",
}

# S3 calls that IAM knows by another name ("Required permissions for Amazon S3 API operations").
S3_ACTIONS = {
    "HeadBucket": "ListBucket",
    "ListObjects": "ListBucket",
    "ListObjectsV2": "ListBucket",
    "ListObjectVersions": "ListBucketVersions",
    "HeadObject": "GetObject",
    "DeleteObjects": "DeleteObject",
    "CreateMultipartUpload": "PutObject",
    "UploadPart": "PutObject",
    "CopyObject": "PutObject",
    "CompleteMultipartUpload": "PutObject",
    "GetBucketCors": "GetBucketCORS",
    "GetBucketAccelerateConfiguration": "GetAccelerateConfiguration",
    "GetBucketEncryption": "GetEncryptionConfiguration",
    "GetBucketLifecycleConfiguration": "GetLifecycleConfiguration",
    "GetBucketReplication": "GetReplicationConfiguration",
    "GetObjectLockConfiguration": "GetBucketObjectLockConfiguration",
    "GetPublicAccessBlock": "GetBucketPublicAccessBlock",
    "PutPublicAccessBlock": "PutBucketPublicAccessBlock",
    "DeletePublicAccessBlock": "PutBucketPublicAccessBlock",
}


class AwsError(Exception):
    def __init__(self, code, message, status=400):
        super().__init__(message)
        self.code, self.message, self.status = code, message, status


def require(condition, message, code="ClientException"):
    if not condition:
        raise AwsError(code, message)


@dataclass
class Call:
    """One API call, as the account saw it."""

    access_key: str
    region: str
    service: str
    operation: object  # botocore's OperationModel
    params: dict

    @property
    def name(self):
        return self.operation.name

    @property
    def action(self):
        """The IAM action that the call needs."""
        name = S3_ACTIONS.get(self.name, self.name) if self.service == "s3" else self.name
        return f"{'tag' if self.service == 'tagging' else self.service}:{name}"


def decode(request):
    scope = re.search(r"Credential=([^/]+)/\d+/([^/]+)/([^/]+)/", request.headers["Authorization"])
    access_key, region, service = scope.groups()
    model = "s3control" if request.path.startswith("/v20180820/") else MODELS.get(service, service)
    operation, in_path = get_service_router(model).match(request)
    params = {**in_path, **request.values.to_dict()}
    if service == "s3" and "Key" in in_path:
        params["Key"] = unquote(request.raw_path).partition(f"/{in_path['Bucket']}/")[2]
    if "tagKeys" in request.args:
        params["tagKeys"] = request.args.getlist("tagKeys")
    if service != "s3" and "json" in request.mimetype:
        params |= json.loads(request.get_data() or "{}")
    return Call(access_key, region, service, operation, params)


def model_errors(params, shape):
    """How `params` departs from botocore's model of a request, enums included."""
    report = ParamValidator().validate(params, shape)
    return [report.generate_report()] if report.has_errors() else list(_bad_enums(params, shape))


def _bad_enums(value, shape):
    if shape.type_name == "structure":
        for key, member in value.items():
            yield from _bad_enums(member, shape.members[key])
    elif shape.type_name == "list":
        for member in value:
            yield from _bad_enums(member, shape.member)
    elif shape.type_name == "string" and shape.enum and value.upper() not in _upper(shape.enum):
        yield f"{value!r} is not one of {shape.enum}"


def _upper(words):
    return [word.upper() for word in words]


def as_map(tags):
    return tags if isinstance(tags, dict) else {tag["key"]: tag["value"] for tag in tags}


def present(**fields):
    """AWS leaves out the fields that have no value."""
    return {key: value for key, value in fields.items() if value is not None}


def element(tag, content):
    return f"<{tag}>{content}</{tag}>"


def json_reply(body, status=200, headers=None):
    return Response(json.dumps(body), status, headers, "application/json")


def error_reply(call, error):
    protocol = call.operation.service_model.resolved_protocol
    if "json" in protocol:
        body = {"__type": error.code, "message": error.message}
        return json_reply(body, error.status, {"X-Amzn-ErrorType": error.code})
    xml = f"<Error><Code>{error.code}</Code><Message>{escape(error.message)}</Message></Error>"
    envelope = {
        "ec2": "<Response><Errors>{}</Errors></Response>",
        "query": "<ErrorResponse>{}</ErrorResponse>",
        "rest-xml": "{}",
    }[protocol]
    return Response(envelope.format(xml), error.status, mimetype="text/xml")
