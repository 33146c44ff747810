"""Google's discovery documents: each method's route, and the schemas of its bodies."""

import json
import re
from dataclasses import dataclass
from functools import cache, cached_property

from googleapiclient.discovery_cache import get_static_doc

VERSIONS = {"logging": "v2", "run": "v2"}
TYPES = {"string": str, "boolean": bool, "integer": int, "number": int | float}
FORMATS = {"int64": r"-?\d+", "google-duration": r"\d+(\.\d{1,9})?s"}


@cache
def document(api, version):
    return json.loads(get_static_doc(api, version))


@dataclass(frozen=True)
class Method:
    """A method such as `batch.projects.locations.jobs.create`."""

    id: str

    @cached_property
    def api(self):
        return self.id.partition(".")[0]

    @property
    def document(self):
        in_beta = "consumerQuotaMetrics" in self.id
        return document(self.api, "v1beta1" if in_beta else VERSIONS.get(self.api, "v1"))

    @cached_property
    def description(self):
        _, *resources, verb = self.id.split(".")
        node = self.document
        for resource in resources:
            node = node["resources"][resource]
        return node["methods"][verb]

    @cached_property
    def _pattern(self):
        method = self.description
        template = "/" + self.document["servicePath"] + method.get("flatPath", method["path"])
        if "mediaUpload" in method:
            template = method["mediaUpload"]["protocols"]["simple"]["path"]
        return re.compile(re.sub(r"\{\+?\w+\}", "([^/:]+)", template) + "/?")

    def match(self, verb, path):
        """Return the path's parameters in order, or None if the call is not to this method."""
        found = self._pattern.fullmatch(path) if verb == self.description["httpMethod"] else None
        return found and found.groups()

    def query_problems(self, query):
        known = self.description.get("parameters", {}) | self.document["parameters"]
        return [f'Unknown query parameter "{name}"' for name in query if _camel(name) not in known]

    def problems(self, part, body):
        """List where a `request` or `response` body departs from its schema."""
        schema = self.description.get(part, {"type": "object", "properties": {}})
        return list(_problems(self.document["schemas"], schema, body, part))


def _camel(name):
    return re.sub(r"_(\w)", lambda found: found[1].upper(), name)


def _problems(schemas, schema, value, at):
    schema = schemas[schema["$ref"]] if "$ref" in schema else schema
    kind = schema["type"]
    if kind == "object" and isinstance(value, dict):
        for key, item in value.items():
            if inner := schema.get("properties", {}).get(key, schema.get("additionalProperties")):
                yield from _problems(schemas, inner, item, f"{at}.{key}")
            else:
                yield f'Unknown name "{key}" at {at}: Cannot find field.'
    elif kind == "array" and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _problems(schemas, schema["items"], item, f"{at}[{index}]")
    elif kind != "any" and not _is_scalar(schema, value):
        yield f"Invalid value at {at}: {value!r}"


def _is_scalar(schema, value):
    if schema.get("format") == "int64" and type(value) is int:
        return True  # Protobuf's JSON takes a 64-bit integer as a number or as text.
    return (
        isinstance(value, TYPES.get(schema["type"], ()))
        and value in schema.get("enum", [value])
        and re.fullmatch(FORMATS.get(schema.get("format"), "(?s).*"), str(value)) is not None
    )
