"""Has Prometheus scrape the tracer, and prints what it stored. All of it is on loopback."""

import json
import socket
import subprocess
import time
import urllib.parse
import urllib.request

fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def eventually(attempt):
    for _ in range(600):
        try:
            if result := attempt():
                return result
        except OSError:
            pass
        time.sleep(0.1)
    raise SystemExit("gave up waiting")


def query(expression):
    url = f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(expression)}"
    return json.load(fetch(url))["data"]["result"]


address = eventually(lambda: open("address").read())
host, tracer_port = address.split(":")
print(host)
# A client that says nothing must not hold up the others.
silent = socket.create_connection((host, int(tracer_port)))
text = fetch(f"http://{address}/metrics").read()
print(b"untitled" in text)

job = {"job_name": "t", "scrape_interval": "1s", "static_configs": [{"targets": [address]}]}
with open("prometheus.yml", "w") as file:
    json.dump({"scrape_configs": [job]}, file)
with socket.create_server(("127.0.0.1", 0)) as spare:
    port = spare.getsockname()[1]
flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
prometheus = subprocess.Popen(["prometheus", *flags], stderr=subprocess.DEVNULL)
try:
    eventually(lambda: query("tracelua_sleeps_total == 1"))
    [calls] = query("tracelua_calls_made_total")
    print(calls["metric"]["function"], calls["metric"]["le_2"], calls["value"][1])
    for expression in [
        'sum(tracelua_size_bytes_bucket{le=~"7|7.0"})',
        'sum(tracelua_size_bytes_bucket{le="+Inf"})',
        "sum(tracelua_worst)",
        "tracelua_spread_sum / tracelua_spread_count",
    ]:
        print(query(expression)[0]["value"][1])
finally:
    prometheus.terminate()
    prometheus.wait()
