-- View tables share one physical table and one substring index, however many there are.
CREATE YDBVIEW `crm/customers` (name Utf8, phone Utf8, email Utf8, city Utf8);
CREATE YDBVIEW `crm/calls` (phone Utf8, minutes Int32, remark Utf8);
CREATE YDBVIEW `depot/parcels` (
    recipient Utf8,
    city Utf8,
    note Utf8,
    -- No search finds it.
    door_code Utf8 viewstore@fieldonly
);

INSERT INTO `crm/customers` VALUES ("Ines Heron", "+1 202 5550142", "ines@example.org", "Porto");
INSERT INTO `crm/calls` VALUES ("2025550142", 12, "asked where her oars are");
INSERT INTO `depot/parcels` VALUES
    ("I. Heron", "Porto", "ring 5550142 at the gate", "4711"),
    ("O. Tern", "Bergen", "leave in the shed", "5550142");
