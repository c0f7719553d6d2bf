"""Read a deposit with other people's tools, and compare what they load with its Parquet files.

`.ci/checkers` installs those tools and runs this. It imports nothing of evibag's, and can reach no host but
the server that it starts on loopback.
"""

import hashlib
import io
import json
import re
import sys
import tempfile
import threading
from contextlib import chdir
from datetime import datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path

import datasets
import mlcroissant
import numpy
import pandas
import pyarrow
import pyarrow.parquet
import requests
import requests_cache
import urllib3
from rocrate.rocrate import ROCrate
from rocrate_validator import models, services


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {otherwise}")


def refuse_network(own: tuple[str, int], event: str, arguments: tuple) -> None:
    """An audit hook that allows only the address of this script's own server."""
    if (event == "socket.connect" and arguments[1] == own) or (event == "socket.getaddrinfo" and arguments[:2] == own):
        return
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        sys.exit("FAILED: a checker tried to use the network.")


def leaves(kind: pyarrow.DataType, path: tuple[str, ...] = (), lists: int = 0):
    """The path of each leaf column that is not in a structure under two lists."""
    if pyarrow.types.is_list(kind):
        yield from leaves(kind.value_type, path, lists + 1)
    elif not pyarrow.types.is_struct(kind):
        yield path
    elif lists < 2:
        for field in kind:
            yield from leaves(field.type, (*path, field.name), lists)


def value_at(value: object, path: tuple[str, ...]) -> object:
    if value is None or not path:
        return value
    return [value_at(item, path) for item in value] if isinstance(value, list) else value_at(value[path[0]], path[1:])


def same(loaded: object, stored: object) -> bool:
    """Allows for mlcroissant's way through pandas: text comes as bytes, and an integer beside a null as a double."""
    if isinstance(loaded, list | numpy.ndarray):
        return isinstance(stored, list) and len(loaded) == len(stored) and all(map(same, loaded, stored))
    if stored is None or pandas.isna(loaded):
        return stored is None and pandas.isna(loaded)
    if isinstance(stored, datetime):
        return pandas.Timestamp(loaded).value == pandas.Timestamp(stored).value
    if isinstance(stored, str):
        return loaded == stored.encode()
    return type(loaded) is type(stored) and (loaded == stored or loaded == float(stored))


class Host(SimpleHTTPRequestHandler):
    """Stands in for the host that `--files-at` names: serves the deposit, with this server's address for that one."""

    def do_GET(self):
        if self.path != "/croissant.json":
            return super().do_GET()
        text = Path(self.directory, "croissant.json").read_text("utf-8")
        moved = text.replace(f'"contentUrl": "{files_at(json.loads(text))}', f'"contentUrl": "{url_of(self.server)}')
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(moved.encode())

    def log_message(self, *_):
        pass


def url_of(server: ThreadingHTTPServer) -> str:
    return f"http://127.0.0.1:{server.server_port}/"


def files_at(croissant: dict) -> str:
    return croissant["isBasedOn"]["contentUrl"].removesuffix("study.tar.zst")


def croissant_sources(folder: Path, server: ThreadingHTTPServer) -> dict[str, object]:
    """Each way to give croissant.json to mlcroissant. Relative addresses load only from a file."""
    path, url = folder / "croissant.json", f"{url_of(server)}croissant.json"
    if not files_at(json.loads(path.read_bytes())):
        return {"a file": path}
    return {"a URL": url, "parsed JSON": requests.get(url, timeout=10).json()}


def check_croissant(how: str, source: object, tables: dict[str, pyarrow.Table]) -> str:
    dataset, values = mlcroissant.Dataset(source), 0
    names = sorted(record_set.id for record_set in dataset.metadata.record_sets)
    expect(names == sorted(tables), f"Croissant's record sets are {names}, and the tables are {sorted(tables)}.")
    for record_set in dataset.metadata.record_sets:
        name, table = record_set.id, tables[record_set.id]
        paths = {f"{name}/{'.'.join(path)}": path for path in leaves(pyarrow.struct(table.schema))}
        odd = {field.id for field in record_set.fields} ^ set(paths)
        expect(not odd, f"Croissant's fields and the table's columns differ: {sorted(odd)}")
        records = list(dataset.records(name))
        expect(len(records) == len(table), f"mlcroissant loads {len(records)} of {name}'s {len(table)} rows.")
        for number, (record, row) in enumerate(zip(records, table.to_pylist(), strict=True)):
            for field, path in paths.items():
                expect(same(record[field], value_at(row, path)), f"mlcroissant misreads {field} in row {number}.")
        values += len(records) * len(paths)
    return f"mlcroissant, from {how}: {len(names)} record sets are valid, and their {values:,} values are the tables'"


def check_card(folder: Path, tables: dict[str, pyarrow.Table]) -> str:
    names = sorted(datasets.get_dataset_config_names(str(folder)))
    filled = sorted(name for name, table in tables.items() if len(table))
    expect(names == filled, f"The card's configs are {names}, and the tables with rows are {filled}.")
    for name in names:
        loaded = datasets.load_dataset(str(folder), name, split="train").with_format("arrow")[:]
        expect(loaded.to_pylist() == tables[name].to_pylist(), f"datasets misreads {name}.")
    expect(len(datasets.load_dataset(str(folder), split="train")), "The default config has no rows.")
    [example] = re.findall("^```python\n(.*?)^```", (folder / "README.md").read_text("utf-8"), re.DOTALL | re.MULTILINE)
    with chdir(folder):
        exec(example, made := {})
    printed = made["rows"].with_format("arrow")[:].to_pylist()
    expect(printed == tables["study_runs"].to_pylist(), "The card's example does not load study_runs.")
    return f"datasets: the card's example and {len(names)} configs load, and their rows are the tables'"


class PackagedContext(requests.adapters.HTTPAdapter):
    """Answers with the copy of RO-Crate's context that `rocrate` ships."""

    data = files("rocrate").joinpath("data/ro-crate.jsonld").read_bytes()

    def send(self, request, **_):
        headers = {"Content-Type": "application/ld+json"}
        raw = urllib3.HTTPResponse(io.BytesIO(self.data), headers, 200, preload_content=False, request_url=request.url)
        return self.build_response(request, raw)


def check_crate(folder: Path, cache: Path) -> str:
    parts = {entity["name"]: entity for entity in ROCrate(folder).data_entities}
    held = {path.name for path in folder.iterdir()} - {"ro-crate-metadata.json", ".cache", ".gitattributes"}
    expect(set(parts) == held, f"The crate and the folder differ: {sorted(set(parts) ^ held)}")
    for name in held - {"study.tar.zst"}:
        digest = hashlib.sha256((folder / name).read_bytes()).hexdigest()
        expect(parts[name]["sha256"] == digest, f"The crate has another digest for {name}.")

    # Offline, the validator reads its cache and nothing else.
    context = json.loads(PackagedContext.data)["@id"]
    with requests_cache.CachedSession(str(cache)) as session:
        session.mount(context, PackagedContext())
        session.get(context)
    profile = f"ro-crate-{context.split('/')[-2]}"
    result = services.validate(
        models.ValidationSettings(rocrate_uri=str(folder), profile_identifier=profile, offline=True, cache_path=cache)
    )
    expect(result.passed(), "\n".join(["roc-validator refuses the crate:", *(i.message for i in result.get_issues())]))
    return f"roc-validator: the crate of {len(parts)} files meets {profile}, in {len(result.executed_checks)} checks"


def main(folder: Path) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.addaudithook(partial(refuse_network, server.server_address))
    tables = {path.stem: pyarrow.parquet.read_table(path) for path in folder.glob("*.parquet")}
    expect(any(map(len, tables.values())), "The folder has no table with rows.")
    for how, source in croissant_sources(folder, server).items():
        print(check_croissant(how, source, tables), flush=True)
    print(check_card(folder, tables), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        print(check_crate(folder, Path(scratch, "contexts")))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
