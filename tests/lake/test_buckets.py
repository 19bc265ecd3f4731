"""Reading from S3: versions, hiccups, listings, and how many requests it all takes."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from faulty_proxy import Answer, refusal
from lake_clients import parquet


@pytest.fixture(scope="module")
def store(either_store):
    return either_store


def noise(seed, columns=1, rows=40000, **options):
    """A file that is much longer than the end that comes with its footer. Its size does not depend on the seed."""
    chance = random.Random(seed)
    values = {f"c{column}": [seed + chance.random() for _ in range(rows)] for column in range(columns)}
    return parquet(values, compression="none", use_dictionary=False, **options)


def test_an_object_overwritten_with_the_same_size_gives_the_new_answer(socket, shell, folder):
    assert len({len(parquet({"n": [number]})) for number in range(4)}) == 1
    for number in range(4):
        key = folder.put("f.parquet", {"n": [number]})
        assert socket.rows(f"SELECT n FROM parquet_scan('{[key, folder.url][number % 2]}')") == [(number,)]
        assert socket.rows("SELECT n FROM parquet_scan('s3://KEY')", keys=[key]) == [(number,)]
        assert shell.rows(f"SELECT n FROM parquet_scan('{folder.url}*')") == [(number,)]


@pytest.mark.parametrize("honours_conditions", [True, False])
def test_an_object_overwritten_in_mid_read_is_never_mixed(socket, shell, folder, proxy, honours_conditions):
    def overwrite_once(name, seed):
        left = [noise(seed, row_group_size=10000)]

        def rule(request):
            if "if-match" in request.headers:
                while left:
                    folder.put(name, left.pop())
                if not honours_conditions:
                    body = folder.s3.get_object(
                        Bucket=folder.bucket, Key=folder.prefix + name, Range=request.headers["range"]
                    )
                    headers = {
                        own: body["ResponseMetadata"]["HTTPHeaders"][own]
                        for own in ("etag", "content-range", "last-modified")
                    }
                    return Answer(206, body["Body"].read(), tuple(headers.items()))

        proxy.rule = rule

    query = "SELECT MIN(c0) >= 2, MAX(c0) < 3, COUNT(*) FROM parquet_scan('{}')"
    keys = [folder.put(name, noise(1, row_group_size=10000)) for name in ("retried", "refused")]
    overwrite_once("retried", 2)
    assert socket.rows(query.format(keys[0])) == [(True, True, 40000)]
    overwrite_once("refused", 2)
    assert f"{keys[1]}: it was changed by someone else" in shell.error(query.format(keys[1]))
    assert shell.rows(query.format(keys[1])) == [(True, True, 40000)]


def test_hiccups_are_retried(shell, folder, proxy):
    hiccups = [refusal(503, "SlowDown"), refusal(500, "InternalError"), Answer(200, b"xx", cut_at=1)]
    for number, matches in enumerate([lambda request: request.is_listing, lambda request: "range" in request.headers]):
        folder.put("f", noise(number))
        left = proxy.spoil(matches, *hiccups[: 3 - number])
        assert shell.rows(f"SELECT COUNT(c0) FROM parquet_scan('{folder.url}')") == [(40000,)]
        assert left == []


def test_a_body_that_breaks_off_is_resumed(shell, folder, proxy):
    key, cuts = folder.put("f", noise(1)), [1000]

    def rule(request):
        if "if-match" in request.headers and cuts:
            answer = proxy.forward(request)
            answer.cut_at = cuts.pop()
            return answer

    proxy.rule = rule
    assert shell.rows(f"SELECT COUNT(*) FROM parquet_scan('{key}') WHERE c0 BETWEEN 1 AND 2") == [(40000,)]
    assert cuts == []


def test_lasting_failures_name_the_key(shell, socket, folder, proxy):
    keys = [folder.put(name, {"n": [1]}) for name in ("good", "forbidden")] + [
        folder.put("damaged", b"PAR1"),
        folder.put("empty", b""),
    ]
    assert len(socket.ask("SELECT n FROM parquet_scan('s3://KEY')", keys=keys).objects) == 2
    proxy.rule = lambda request: refusal(403, "AccessDenied") if request.path.endswith("forbidden") else None
    reply = socket.ask("SELECT n FROM parquet_scan('s3://KEY')", keys=keys)
    assert reply.objects == [{"n": 1}]
    assert [error.split(": ")[:2] for error in sorted(reply.errors)] == [
        [keys[2], "cannot be read as Parquet"],
        [keys[3], "cannot be read as Parquet"],
        [keys[1], "access is denied (403)"],
    ]
    assert "s3://no-such-bucket/f: the bucket does not exist" in shell.error(
        "SELECT * FROM parquet_scan('s3://no-such-bucket/f')"
    )
    proxy.reset()
    proxy.rule = lambda request: refusal(503, "SlowDown")
    assert "slow down" in shell.using(AWS_MAX_ATTEMPTS=3).error(f"SELECT * FROM parquet_scan('{keys[0]}')")
    assert len(proxy.requests) == 3


def test_a_listing_goes_through_every_page(socket, folder, proxy):
    names = [f"part={number:04}/a b+c&.parquet" for number in range(1200)]
    body = parquet({"n": [1]})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: folder.put(name, body), names))
    query = f"SELECT filename FROM parquet_scan('{folder.url}', filename = true) WHERE part IN ('0000', '1199')"
    assert socket.rows(query) == [(folder.url + names[0],), (folder.url + names[-1],)]
    assert [request.is_listing for request in proxy.requests] == [True, True, False, False]
    assert socket.rows(f"SELECT count(DISTINCT Name) FROM list('{folder.url}')") == [(1200,)]


def test_counting_reads_only_the_footer_and_adjacent_columns_are_one_read(socket, folder, proxy):
    body = noise(1, columns=60, rows=4000)
    scan = f"parquet_scan('{folder.put('wide', body)}')"
    assert socket.rows(f"SELECT COUNT(*) FROM {scan}") == [(4000,)]
    assert [request.answered_bytes for request in proxy.requests] == [65536]
    proxy.reset()
    assert socket.rows(f"SELECT count({' + '.join(f'c{n}' for n in range(40))}) FROM {scan}") == [(4000,)]
    assert [request.method for request in proxy.requests] == ["HEAD", "GET"]
    assert proxy.requests[1].answered_bytes < 0.7 * len(body)
    proxy.reset()
    assert socket.rows(f"SELECT count(c7) FROM parquet_scan('{folder.url}') WHERE c3 > 0") == [(4000,)]
    assert [request.is_listing for request in proxy.requests] == [True]


def test_folders_markers_and_old_forms_of_a_path(socket, folder):
    folder.put("set/", b"")
    folder.put("set/_SUCCESS", b"")
    folder.put("set/inner_$folder$", b"")
    key = folder.put("set/inner/f", {"n": [1]})
    for files in [f"'{folder.url}set'", f"'{key}:m=0'", f"ARRAY['{key.replace('s3:', 's3a:')}']"]:
        assert socket.rows(f"SELECT n FROM parquet_scan({files});") == [(1,)], files
    assert socket.rows(f"SELECT n FROM parquet_scan(['{folder.url}set', '{key}'])") == [(1,), (1,)]


def test_list(socket, folder):
    folder.put("file", b"12345")
    folder.put("inner/file", b"")
    assert ["Name", "CreationDate"] in [list(row) for row in socket.ask("SELECT * FROM list('s3://')").objects]
    inner, file = socket.ask(f"SELECT * FROM list('{folder.url}');").objects
    assert (inner["Name"], inner["Key"]) == (folder.prefix + "inner/", None)
    assert (file["Key"], file["Size"], file["StorageClass"], len(file["ETag"])) == (
        folder.prefix + "file",
        5,
        "STANDARD",
        32,
    )


def test_the_cache_gives_nothing_to_other_credentials(shell, folder, proxy):
    folder.put("f", {"n": [1]})
    query, stranger = f"SELECT n FROM parquet_scan('{folder.url}')", shell.using(AWS_ACCESS_KEY_ID="stranger")
    assert shell.rows(query) == [(1,)]
    listing = proxy.forward(proxy.requests[0])
    proxy.rule = lambda request: listing if request.is_listing else refusal(403, "AccessDenied")
    assert "access is denied" in stranger.error(query)
    assert stranger.rows(f"SELECT * FROM `.sys/status` WHERE key = '{folder.url}f'") == []
