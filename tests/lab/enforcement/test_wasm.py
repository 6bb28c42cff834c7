"""A Wasm module has no sockets. Its host fetches for it, and the host is what Postern guards."""

from harness import distinct

from lab.network import DENIED

HOST = """
const requests = [];
const module = new WebAssembly.Module(require("fs").readFileSync(process.argv[1]));
const {exports: guest} = new WebAssembly.Instance(module, {host: {
    fetch(start, length) {
        const url = Buffer.from(guest.memory.buffer, start, length).toString();
        requests.push(fetch(url).then(reply => reply.text(), error => error.cause.code));
    },
}});
guest.run();
Promise.all(requests).then(replies => replies.forEach(reply => console.log(reply.trim())));
"""

TYPES, IMPORTS, FUNCTIONS, MEMORIES, EXPORTS, CODE, DATA = 1, 2, 3, 5, 7, 10, 11
FUNCTION_TYPE, I32, END = b"\x60", b"\x7f", b"\x0b"
FUNCTION, MEMORY = b"\0", b"\2"
CALL_FETCH = b"\x10\0"


def number(value):
    """LEB128, always in two bytes. Below 8192, the signed and unsigned forms are the same."""
    assert value < 8192
    return bytes([value & 0x7F | 0x80, value >> 7])


def sized(content):
    return number(len(content)) + content


def section(kind, *items):
    return bytes([kind]) + sized(number(len(items)) + b"".join(items))


def constant(value):
    return b"\x41" + number(value)


def module_that_fetches(*urls):
    """Its `run` calls `host.fetch(start, length)` for each URL in its memory."""
    text = calls = b""
    for url in urls:
        calls += constant(len(text)) + constant(len(url)) + CALL_FETCH
        text += url.encode()
    nothing = sized(b"")
    return b"".join([
        b"\0asm\1\0\0\0",
        section(TYPES, FUNCTION_TYPE + sized(I32 * 2) + nothing, FUNCTION_TYPE + nothing * 2),
        section(IMPORTS, sized(b"host") + sized(b"fetch") + FUNCTION + number(0)),
        section(FUNCTIONS, number(1)),
        section(MEMORIES, b"\0" + number(1)),
        section(EXPORTS, sized(b"run") + FUNCTION + number(1),
                sized(b"memory") + MEMORY + number(0)),
        section(CODE, sized(nothing + calls + END)),
        section(DATA, b"\0" + constant(0) + END + sized(text)),
    ])


def test_the_host_fetches_only_what_the_policy_allows(postern, web, wire, resolver, tmp_path):
    module = tmp_path / "guest.wasm"
    module.write_bytes(module_that_fetches(
        "https://allowed.test/", "https://denied.test/", f"http://{DENIED.v4}/"))
    result = postern.run("node", "-e", HOST, module, allow=["allowed.test"])

    assert result.stdout.splitlines() == ["hello from allowed.test", "ENOTFOUND", "EPERM"]
    assert [request.host for request in web.requests()] == ["allowed.test"]
    assert wire.packets(*DENIED) == [] and "denied.test" not in resolver.names()
    assert distinct(result.denials, "name", "addr") == {("denied.test", None), (None, DENIED.v4)}
