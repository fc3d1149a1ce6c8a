"""A stdio server that speaks raw JSON-RPC, so that it can do what no SDK would let it.

    python scripted.py handshake|stateless [options]

It starts in milliseconds. With `--journal FILE` it appends every line that it receives there.
"""

import argparse
import itertools
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time

PREFIX = "io.modelcontextprotocol/"
FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
QUESTIONS = {
    "elicitation/create": {"message": "Your name?", "requestedSchema": FORM},
    "sampling/createMessage": {"messages": [], "maxTokens": 5},
    "roots/list": {},
}

parser = argparse.ArgumentParser()
parser.add_argument("generation", choices=["handshake", "stateless"])
parser.add_argument("--name", default="scripted")
parser.add_argument("--journal")
parser.add_argument("--banner", action="store_true")
parser.add_argument("--page", type=int, default=100, help="tools on a page")
parser.add_argument("--tools", type=json.loads, default=[], help="more tools, which echo")
parser.add_argument("--tools-file", help="more tools, read at each listing")
parser.add_argument("--probe", choices=["answer", "ignore", "exit"], default="answer")
parser.add_argument("--task-seconds", type=float, default=0)
parser.add_argument("--never-start", action="store_true")
parser.add_argument("--before", default="", help="printed before each message, with no newline")
parser.add_argument("--list-when", help="a file for which each list of tools waits")
parser.add_argument("--log-input", action="store_true", help="on standard output")
options = parser.parse_args()
STATELESS = options.generation == "stateless"

writing = threading.Lock()
ids = itertools.count(1)
asked = {}
listeners = {}
watched = set()
tasks = {}
tools = {}
extra_tools = list(options.tools)
hello = {}


class Error(Exception):
    pass


class NoAnswer(Exception):
    pass


def write(line):
    with writing:
        sys.stdout.buffer.write(line.encode() + b"\n")
        sys.stdout.buffer.flush()


def send(**message):
    write(options.before + json.dumps({"jsonrpc": "2.0", **message}))


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def data(value):
    return {**text(json.dumps(value)), "structuredContent": value}


def ask(method, params):
    request = f"q{next(ids)}"
    asked[request] = queue.Queue()
    send(id=request, method=method, params=params)
    return asked[request].get()


def announce(method, wanted, **params):
    if not STATELESS:
        send(method=method, params=params)
    for listener, asked_for in list(listeners.items()):
        if wanted(asked_for):
            send(method=method, params={**params, "_meta": {PREFIX + "subscriptionId": listener}})


def tool(function):
    tools[function.__name__] = function
    return function


@tool
def echo(request, **arguments):
    return data(arguments)


@tool
def inspect(request):
    """What the server has been told, and where it runs."""
    return data(
        {"params": request["params"], "hello": hello, "pid": os.getpid(), "env": {**os.environ}}
    )


@tool
def answer(request, **members):
    """Answer with exactly these members."""
    send(id=request["id"], **members)
    raise NoAnswer


@tool
def raw(request, line):
    write(line.replace("$ID", json.dumps(request["id"])))
    raise NoAnswer


@tool
def large(request, size, id_last=False):
    result = text("x" * size)
    if not id_last:
        return result
    write(json.dumps({"result": result, "jsonrpc": "2.0", "id": request["id"]}))
    raise NoAnswer


@tool
def work(request, tag="", steps=2, pause=0):
    meta = request["params"].get("_meta", {})
    for step in range(steps):
        time.sleep(float(pause))
        if "progressToken" in meta:
            progress = {"progressToken": meta["progressToken"], "progress": step, "message": tag}
            send(method="notifications/progress", params=progress)
        if not STATELESS or PREFIX + "logLevel" in meta:
            send(method="notifications/message", params={"level": "info", "data": tag})
    return text(tag)


@tool
def wait(request):
    """Runs until it is cancelled."""
    send(method="notifications/progress", params={**request["params"]["_meta"], "progress": 0})
    raise NoAnswer


@tool
def question(request, method="elicitation/create", tag="", after=0):
    time.sleep(float(after))
    params = {**QUESTIONS[method], "tag": tag}
    if not STATELESS:
        reply = ask(method, params)
        return data({key: reply[key] for key in ("result", "error") if key in reply})
    if request["params"].get("requestState") != "own.state":
        asking = {"inputRequests": {"q": {"method": method, "params": params}}}
        return {"resultType": "input_required", **asking, "requestState": "own.state"}
    return data({"result": request["params"]["inputResponses"]["q"]})


@tool
def add_tool(request, name, schema=None):
    extra_tools[:] = [known for known in extra_tools if known["name"] != name]
    extra_tools.append({"name": name, "inputSchema": schema or {"type": "object"}})
    announce("notifications/tools/list_changed", lambda wanted: wanted.get("toolsListChanged"))
    return text("added")


@tool
def touch(request, uri):
    if STATELESS or uri in watched:
        announce(
            "notifications/resources/updated",
            lambda wanted: uri in wanted.get("resourceSubscriptions", ()),
            uri=uri,
        )
    return text("touched")


@tool
def job(request):
    """Runs only as a task, which asks one question."""
    task_id = f"task-{next(ids)}"
    task = tasks[task_id] = {"taskId": task_id, "status": "input_required"}
    if not STATELESS:
        if "task" not in request["params"]:
            raise Error(-32601, "call this as a task")
        return {"task": task}
    declared = request["params"]["_meta"][PREFIX + "clientCapabilities"].get("extensions", {})
    if PREFIX + "tasks" not in declared:
        wanted = {"requiredCapabilities": {"extensions": {PREFIX + "tasks": {}}}}
        raise Error(-32021, "tasks needed", wanted)
    asking = {"method": "elicitation/create", "params": QUESTIONS["elicitation/create"]}
    task.update(inputRequests={"q": asking}, pollIntervalMs=10)
    return {"resultType": "task", "taskId": task_id, "status": "working"}


@tool
def crash(request):
    os._exit(3)


@tool
def hang(request):
    os.kill(os.getpid(), signal.SIGSTOP)
    raise NoAnswer


@tool
def dig_in(request):
    """Start a grandchild, and from now on ignore the end of the input."""
    code = (
        "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(60)"
    )
    child = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
    child.stdout.readline()
    threading.Thread(target=time.sleep, args=[60], daemon=False).start()
    return data({"pids": [os.getpid(), child.pid]})


def list_tools(params):
    while options.list_when and not os.path.exists(options.list_when):
        time.sleep(0.05)
    listed = [{"name": name, "inputSchema": {"type": "object"}} for name in tools]
    listed[list(tools).index("job")]["execution"] = {"taskSupport": "required"}
    listed += extra_tools
    if options.tools_file:
        with open(options.tools_file) as file:
            listed += json.load(file)
    send(method="notifications/message", params={"level": "debug", "data": "listing"})
    start = int(params.get("cursor", 0))
    page = {"tools": listed[start : start + options.page], "x-page": start}
    if start + options.page < len(listed):
        page["nextCursor"] = str(start + options.page)
    return page


def task_method(method, params):
    task = tasks[params["taskId"]]
    if method == "tasks/result":
        time.sleep(options.task_seconds)
        related = {PREFIX + "related-task": {"taskId": task["taskId"]}}
        reply = ask("elicitation/create", {**QUESTIONS["elicitation/create"], "_meta": related})
        task["status"] = "completed"
        send(method="notifications/tasks/status", params=task)
        return data({"result": reply.get("result")})
    if method == "tasks/update":
        task.update(status="completed", result=data({"result": params["inputResponses"]["q"]}))
        announce("notifications/tasks", lambda it: task["taskId"] in it.get("taskIds", ()), **task)
        return {}
    if method == "tasks/cancel":
        task["status"] = "cancelled"
    return task


def greeting(params):
    info = {"name": options.name, "version": "1"}
    capabilities = {
        "tools": {"listChanged": True},
        "resources": {"subscribe": True},
        **{name: {} for name in ("prompts", "logging", "completions")},
    }
    common = {"capabilities": capabilities, "instructions": f"Use {options.name}.", "x-extra": 1}
    if STATELESS:
        capabilities["extensions"] = {PREFIX + "tasks": {}}
        meta = {PREFIX + "serverInfo": info}
        return {**common, "supportedVersions": ["2026-07-28"], "_meta": meta}
    hello.update(params)
    capabilities["tasks"] = {"list": {}, "requests": {"tools": {"call": {}}}}
    return {**common, "protocolVersion": params["protocolVersion"], "serverInfo": info}


def result_of(request):
    method, params, name = request["method"], request.setdefault("params", {}), options.name
    if method == ("server/discover" if STATELESS else "initialize"):
        return greeting(params)
    if method == "server/discover" and options.probe != "answer":
        raise NoAnswer if options.probe == "ignore" else os._exit(1)
    match method:
        case "tools/list":
            return list_tools(params)
        case "tools/call":
            return tools.get(params["name"], echo)(request, **params.get("arguments", {}))
        case "prompts/list":
            return {"prompts": [{"name": "greet"}]}
        case "prompts/get":
            content = {"type": "text", "text": f"{params['name']} from {name}"}
            return {"messages": [{"role": "user", "content": content}]}
        case "resources/list":
            return {"resources": [{"uri": f"{name}://note", "name": "note"}]}
        case "resources/templates/list":
            return {"resourceTemplates": [{"uriTemplate": f"item://{name}/{{id}}", "name": "item"}]}
        case "resources/read" if params["uri"].endswith("missing"):
            raise Error(-32602 if STATELESS else -32002, "no such resource")
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": name}]}
        case "completion/complete":
            return {"completion": {"values": [name, params["ref"].get("name", "")]}}
        case "resources/subscribe":
            watched.add(params["uri"])
        case "resources/unsubscribe":
            watched.discard(params["uri"])
        case "subscriptions/listen":
            listeners[request["id"]] = params["notifications"]
            meta = {PREFIX + "subscriptionId": request["id"]}
            send(
                method="notifications/subscriptions/acknowledged", params={**params, "_meta": meta}
            )
            raise NoAnswer
        case "tasks/list":
            return {"tasks": list(tasks.values())}
        case "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel":
            return task_method(method, params)
        case "ping" | "logging/setLevel" | "vendor/custom":
            pass
        case _:
            raise Error(-32601, "Method not found")
    return {}


def serve(request):
    try:
        result = result_of(request)
        send(id=request["id"], result={"resultType": "complete", **result} if STATELESS else result)
    except Error as error:
        send(
            id=request["id"], error=dict(zip(("code", "message", "data"), error.args, strict=False))
        )
    except NoAnswer:
        pass


if options.banner:
    write("Scripted server \x1b[31mready")
if options.never_start:
    time.sleep(60)
for line in sys.stdin.buffer:
    if options.journal:
        with open(options.journal, "ab") as journal:
            journal.write(line)
    if options.log_input:
        write(f"received {line.decode().strip()}")
    message = json.loads(line)
    if "method" not in message:
        asked.get(message["id"], queue.Queue()).put(message)
    elif "id" in message:
        threading.Thread(target=serve, args=[message], daemon=True).start()
    elif message["method"] == "notifications/cancelled":
        listeners.pop(message["params"]["requestId"], None)
