#!/usr/bin/env bash
# How `store`, `dump` and `answers.json` were made. They stand for data that users hold: never make them again.
# A later format gets a folder of its own beside this one.
set -euo pipefail
weir() { "$WEIR" --data "$1" "${@:2}"; }
here=$(dirname "$0") db=$(mktemp -d)
sql() { weir "$db" sql -s "$(cat)"; }

sql <<'END'
create table `all/types` (id Uint8 not null, b Bool, i8 Int8, i16 Int16, i32 Int32, i64 Int64, u16 Uint16, u32 Uint32,
    u64 Uint64, f Float, d Double, dec Decimal(22, 9), dyn DyNumber, s String, u Utf8, j Json, jd JsonDocument, y Yson,
    uid Uuid, day Date, dt Datetime, ts Timestamp, span Interval, day32 Date32, dt64 Datetime64, ts64 Timestamp64,
    span64 Interval64, primary key (id));
$row = select true as b, -128t as i8, -32768s as i16, -7 as i32, -9007199254740993l as i64, 65535us as u16, 7u as u32,
    18446744073709551615ul as u64, 0.1f as f, 17.72 as d, Decimal("-1234567890123.000000001", 22, 9) as dec,
    DyNumber("1.5e100") as dyn, "\x00\xff" as s, "Tromsø 北"u as u, '{"a": [1, null]}'j as j,
    JsonDocument('{"b":2}') as jd, "{a=1}"y as y, Uuid("550e8400-e29b-41d4-a716-446655440000") as uid,
    Date("2024-02-29") as day, Datetime("2024-02-29T10:00:00Z") as dt, Timestamp("2024-02-29T10:00:00.000001Z") as ts,
    Interval("-P1DT2H") as span, Date32("1900-01-01") as day32, Datetime64("1900-01-01T00:00:01Z") as dt64,
    Timestamp64("2300-01-01T00:00:00.5Z") as ts64, Interval64("P60000D") as span64;
upsert into `all/types` select r.*, 1ut as id from $row as r;
upsert into `all/types` (id) values (2);

create table `shop/orders` (id Serial, code Utf8 not null, city Utf8 family cold, qty Int32 not null default 1, gone Utf8,
    due Date, primary key (id), index by_code global unique on (code), index by_city global on (city) cover (qty),
    family cold (compression = "lz4"))
    with (ttl = Interval("P7D") on due, partition_at_keys = (100), search_index = enabled);
create table `shop/notes` (text Utf8);
create table `shop/readings` (n Uint64 not null, celsius Double, primary key (n));
create topic `shop/sensors` (consumer audit with (important = true), consumer late) with (min_active_partitions = 2);
create ydbview calls (phone dblikebig, minutes tlong, remark dblikebig viewstore@combineonly);
create ydbview parcels (phone dblikebig, pin tint viewstore@fieldonly);
create view `shop/by_city` as select city, sum(qty) as qty from `shop/orders` group by city;
create user ann password 'high water';
create group pilots with user ann;
END
weir "$db" scheme mkdir empty
seq 300 | awk '{ print "c" $1 ",town " $1 % 7 ",x,2100-01-01" }' |
    weir "$db" import file csv -p shop/orders --columns code,city,gone,due
seq 200 | awk '{ print 13555500000 + $1 * 37 "," $1 ",call " $1 }' | weir "$db" import file csv -p calls --partition may
printf 'again\nagain\n' | weir "$db" import file csv -p shop/notes
sql <<'END'
grant select on `shop/orders` to pilots;
alter table `shop/orders` add changefeed changes with (format = "JSON", mode = "NEW_AND_OLD_IMAGES");
alter topic `shop/orders/changes` add consumer audit with (important = true);
create transfer `shop/pump` from `shop/sensors` to `shop/readings` using ($msg) -> {
    return [<| n: $msg._offset, celsius: Unwrap(cast($msg._data as Double)) |>];
} with (dead_letter_table = "shop/refused");
END
send() { weir "$db" topic write shop/sensors --format newline-delimited --message-group-id roof --partition-id 0 "$@"; }
printf '4.5\noops\n' | send --metadata unit=C
# Enough for a file of its own, and small once compressed.
seq 20 | awk '{ printf "%d.%0100000d\n", $1, 0 }' | send --codec zstd
weir "$db" transfer wait shop/pump
weir "$db" topic consumer offset commit shop/sensors --consumer late --partition 0 --offset 1
weir "$db" tools compact

# These stay in the log.
sql <<'END'
alter transfer `shop/pump` set (state = "PAUSED");
alter table `shop/orders` add column paid Bool not null default false, drop column gone;
commit;
update `shop/orders` set qty = 5, paid = true where id = 7;
delete from `shop/orders` where id between 20 and 29;
insert into parcels values ("13555500037", 4711);
insert into `shop/notes` values ("later");
upsert into `all/types` select t.*, 3ut as id without t.id from `all/types` as t where t.id = 1;
END
echo 19 | send
weir "$db" tools dump -o "$here/dump" --with-users
weir "$db" stop
cp -r "$db/store" "$here"
rm "$here/store/reserve"
python "$here/../survey.py" "$db" > "$here/answers.json"
