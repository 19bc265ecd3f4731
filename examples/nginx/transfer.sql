-- Turns nginx's default ("combined") access log into rows. A message may hold one line or many.
CREATE TOPIC `web/log`;

CREATE TABLE `web/requests` (
    partition Uint32 NOT NULL,
    offset Uint64 NOT NULL,
    line Uint64 NOT NULL,
    at Timestamp NOT NULL,
    address String,
    user String,
    method String,
    path String,
    protocol String,
    status Uint32,
    bytes Uint64,
    referer String,
    agent Utf8,
    PRIMARY KEY (partition, offset, line)
);

$clock = DateTime::Parse("%d/%b/%Y:%H:%M:%S");

-- 192.0.2.7 - ann [06/May/2031:07:08:09 +0000] "GET /a?b HTTP/1.1" 200 512 "referer" "agent"
$row = ($msg, $number, $line) -> {
    $quoted = String::SplitToList($line, "\"");
    $who = String::SplitToList($quoted[0], " ");
    $request = String::SplitToList($quoted[1], " ");
    $answer = String::SplitToList($quoted[2], " ");
    RETURN <|
        partition: $msg._partition,
        offset: $msg._offset,
        line: $number,
        at: Unwrap(DateTime::MakeTimestamp($clock(SUBSTRING($who[3], 1))), "the line has no time"),
        address: $who[0],
        user: $who[2],
        method: $request[0],
        path: $request[1],
        protocol: $request[2],
        status: CAST($answer[1] AS Uint32),
        bytes: CAST($answer[2] AS Uint64),
        referer: $quoted[3],
        agent: CAST(String::CgiUnescape($quoted[5]) AS Utf8)
    |>;
};

$rows = ($msg) -> {
    $lines = ListFilter(String::SplitToList($msg._data, "\n"), ($line) -> (LENGTH($line) > 0));
    RETURN ListMap(ListEnumerate($lines), ($item) -> ($row($msg, $item.0, $item.1)));
};

CREATE TRANSFER `web/parse` FROM `web/log` TO `web/requests` USING $rows
WITH (DEAD_LETTER_TABLE = "web/bad_lines");
