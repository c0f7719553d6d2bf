"""Read every value of every table of an unpacked bundle in Spark. `.ci/spark` runs this, in a venv of its own."""

import json
import sys
from datetime import datetime
from pathlib import Path

from pyspark.sql import SparkSession

# Only where it listens is set: how it reads Parquet is the default.
LOOPBACK = {"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}


def main(bag):
    spark = SparkSession.builder.master("local[1]").config(map=LOOPBACK).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    (entry,) = json.loads((bag / "data/dictionary.json").read_bytes())["projections"]
    found = {}
    for table in entry["tables"]:
        path = bag / table["path"]
        found[path.stem] = spark.read.parquet(str(path)).collect()
        assert len(found[path.stem]) == table["rows"], path.stem
        print(f"{path.stem}: {table['rows']} rows")
    assert found["evidence_records"]
    for record in found["evidence_records"]:
        assert record.captured_at_utc.astimezone() == datetime.fromisoformat(record.captured_at)
    spark.stop()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
