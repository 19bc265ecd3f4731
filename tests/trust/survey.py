"""Asks a copy of the stored database for all that it holds."""

import json
import os
import subprocess
import sys

MESSAGE = "_partition, _offset, _producer_id, _seq_no, _write_timestamp, _attributes, Digest::Md5Hex(_data) as body"
QUERIES = {
    "types": "select * from `all/types` order by id",
    "orders": "select * from `shop/orders` order by id",
    "unique index": "select id from `shop/orders` view by_code order by id",
    "covering index": "select city, sum(qty) as qty from `shop/orders` view by_city group by city order by city",
    "view": "select * from `shop/by_city` order by city",
    "notes": "select * from `shop/notes`",
    "readings": "select * from `shop/readings` order by n",
    "dead letters": "select count(*) as n from `shop/refused`",
    "calls": "select ydbpartition, phone, minutes from calls order by minutes",
    "parcels": "select * from parcels",
    "search": "select ydbview_name, ydbview_like from ydb_physical_table where ydbview_like like '%5500037%'",
    "sensors": f"select {MESSAGE} from `shop/sensors` order by _offset",
    "changes": f"select {MESSAGE} from `shop/orders/changes` order by _offset",
}


def attempt(data, *arguments, stdin=b""):
    command = [os.environ["WEIR"], "--data", str(data), *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=120, check=False)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def survey(data):
    """For each question, the lines of its answer or the text of its error."""
    ask = lambda text: attempt(data, "sql", "--format", "json-base64", "-s", text)
    answers = {name: ask(text) for name, text in QUERIES.items()} | {"paths": attempt(data, "scheme", "ls", "-R")}
    attempt(data, "stop")
    return {name: errors if status else output.splitlines() for name, (status, output, errors) in answers.items()}


if __name__ == "__main__":
    print(json.dumps(survey(sys.argv[1]), indent=0))
