"""The tools' --push: what arrives is what they counted, and nothing is printed."""

import re

from receiver import Receiver, tracelua


def run(*arguments):
    receiver = Receiver().listen()
    tracer = tracelua(*arguments, "--push", receiver.url, "--", "bash", "-c", "for i in {1..200000}; do :; done; cd /")
    printed, remarks = tracer.communicate()
    resources = [resource for it in receiver.received for resource in it.request.resource_profiles]
    profiles = [profile for it in resources for scope in it.scope_profiles for profile in scope.profiles]
    total = sum(sum(sample.values) for it in profiles for sample in it.samples)
    return receiver.received, resources, total, printed, remarks


requests, resources, total, printed, remarks = run("profile", "--interval", "100ms")
counted = sum(int(count) for count in re.findall(r"(\d+) samples", remarks))
has_pids = all(any(it.key == "process.pid" for it in resource.resource.attributes) for resource in resources)
print(len(requests) > 1, total == counted > 0, has_pids, repr(printed))

requests, _, total, printed, _ = run("stackcount", "libc:chdir", "--by", "function", "--top", "1")
print(len(requests), total, printed.split()[-2])

tracer = tracelua("offcputime", "--push", Receiver().url.replace("http", "grpc"), "--", "echo", "ran")
printed, remarks = tracer.communicate()
print(tracer.returncode, repr(printed), remarks)
