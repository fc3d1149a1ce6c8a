"""Check all that the microvm tier tells Firecracker against Firecracker's API description.

    python benchmarks/firecracker_api.py DATA_FOLDER    # which holds firecracker.yaml

The driver writes a config file, whose parts are the bodies of the API's PUT requests. This checks
their form. It boots nothing, and the description does not cover the command line.
"""

import argparse
import copy
import json
import sys
from pathlib import Path

import jsonschema_rs
import yaml

from mantlet.sandbox.microvm.monitors import MONITORS, Machine, in_memory

# Firecracker must refuse each of these, so the check must too.
SPOILERS = {
    "a misspelt section": lambda config: config.update(drive=[]),
    "a misspelt field": lambda config: config["drives"][0].update(read_only=True),
    "a missing field": lambda config: config["boot-source"].pop("kernel_image_path"),
    "a wrong type": lambda config: config["machine-config"].update(mem_size_mib="1"),
    "a value out of range": lambda config: config["machine-config"].update(vcpu_count=0),
}


def written(disks):
    kernel, initramfs, *rest = (in_memory(b"") for _ in range(2 + disks))
    launch = MONITORS["firecracker"].launch(Machine(kernel, initramfs, tuple(rest), 426, True))
    return json.loads(Path(launch.arguments[-1]).read_text())


def requests(config):
    for section, body in config.items():
        if section == "drives":
            yield from (("/drives/{drive_id}", drive) for drive in body)
        else:
            yield f"/{section}", body


def faults(api, config):
    # The description leaves unknown fields open, which would let a misspelling pass.
    closed = {
        name: {**schema, "additionalProperties": False} if "properties" in schema else schema
        for name, schema in api["definitions"].items()
    }

    def check(where, schema, body):
        validator = jsonschema_rs.Draft4Validator({"allOf": [schema], "definitions": closed})
        return [f"{where}: {error.message}" for error in validator.iter_errors(body)]

    found = check("the file", {"$ref": "#/definitions/FullVmConfiguration"}, config)
    for path, body in requests(config):
        parameters = api["paths"].get(path, {}).get("put", {}).get("parameters", [])
        schemas = [it["schema"] for it in parameters if it["in"] == "body"]
        found += check(f"PUT {path}", schemas[0], body) if schemas else [f"no PUT {path}"]
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds firecracker.yaml")
    description = parser.parse_args().data / "firecracker.yaml"
    if not description.is_file():
        parser.error(f"{description} does not exist")
    api = yaml.safe_load(description.read_text(encoding="utf-8"))
    configs = [written(disks) for disks in (1, 2)]  # without inputs, and with
    found = [fault for config in configs for fault in faults(api, config)]
    for name, spoil in SPOILERS.items():
        spoil(spoilt := copy.deepcopy(configs[0]))
        if not faults(api, spoilt):
            found.append(f"the check itself lets {name} pass")
    bodies = sum(len(list(requests(config))) for config in configs)
    print(
        f"Firecracker API {api['info']['version']}: {len(configs)} config files, {bodies} request "
        f"bodies, {len(SPOILERS)} spoilt controls, {len(found)} faults"
    )
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
