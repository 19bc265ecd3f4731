//! The vocabulary of sample text. In each list the common words come first.

pub const GIVEN_NAMES: &[&str] = &[
    "Anna", "Wei", "Omar", "Maria", "Ivan", "Aiko", "Lucas", "Priya", "Noah", "Sofia", "Chen", "Amara", "Lars",
    "Elena", "Diego", "Mei", "Tariq", "Ingrid", "Kofi", "Yuna", "Pavel", "Leila", "Hugo", "Nadia", "Ravi", "Greta",
    "Emeka", "Ines",
];

pub const FAMILY_NAMES: &[&str] = &[
    "Wang", "Silva", "Smith", "Kumar", "Ivanov", "Kim", "Garcia", "Sato", "Hansen", "Okafor", "Rossi", "Novak",
    "Haddad", "Nguyen", "Weber", "Dubois", "Larsson", "Costa", "Yilmaz", "Mensah", "Kowalski", "Murphy", "Tanaka",
    "Zhou",
];

pub const CITIES: &[&str] = &[
    "Shanghai",
    "Tokyo",
    "Delhi",
    "Cairo",
    "São Paulo",
    "London",
    "Lagos",
    "Istanbul",
    "Paris",
    "Seoul",
    "Lima",
    "Berlin",
    "Toronto",
    "Madrid",
    "Nairobi",
    "Sydney",
    "Oslo",
    "Kraków",
    "Porto",
    "Tromsø",
];

pub const REGIONS: &[&str] = &[
    "Guangdong",
    "California",
    "Sichuan",
    "Bavaria",
    "Ontario",
    "Kerala",
    "Zhejiang",
    "Andalusia",
    "Lombardy",
    "Hokkaido",
    "Bahia",
    "Yunnan",
    "Victoria",
    "Brittany",
    "Silesia",
    "Vestland",
];

pub const COUNTRIES: &[&str] =
    &["CN", "US", "IN", "DE", "BR", "JP", "GB", "FR", "NG", "KR", "ES", "CA", "TR", "PL", "AU", "NO"];

pub const JOBS: &[&str] = &[
    "clerk", "teacher", "engineer", "driver", "nurse", "student", "farmer", "cook", "builder", "designer", "lawyer",
    "pilot",
];

pub const ADJECTIVES: &[&str] = &[
    "new", "small", "quick", "blue", "quiet", "warm", "old", "bright", "heavy", "plain", "round", "early", "sharp",
    "wild", "hollow", "narrow", "silver", "gentle", "steep", "amber",
];

pub const NOUNS: &[&str] = &[
    "river", "lamp", "boat", "garden", "table", "kettle", "window", "jacket", "bridge", "market", "basket", "engine",
    "ladder", "harbour", "pencil", "meadow", "compass", "blanket", "lantern", "orchard", "anchor", "saddle", "heron",
    "mill",
];

pub const PROSE: &[&str] = &[
    "the",
    "and",
    "was",
    "for",
    "with",
    "order",
    "very",
    "not",
    "after",
    "again",
    "today",
    "good",
    "delivery",
    "called",
    "about",
    "price",
    "late",
    "please",
    "thanks",
    "arrived",
    "customer",
    "broken",
    "refund",
    "asked",
    "before",
    "morning",
    "parcel",
    "station",
    "service",
    "friendly",
    "waiting",
    "invoice",
    "address",
    "changed",
    "weekend",
    "quality",
    "returned",
    "discount",
    "cancelled",
    "colour",
    "tomorrow",
    "payment",
    "missing",
    "perfect",
    "upstairs",
    "replacement",
    "warranty",
    "neighbour",
    "receipt",
    "courier",
    "scratched",
    "recommend",
    "appointment",
    "voucher",
    "谢谢",
    "快递",
    "服务",
    "质量",
    "спасибо",
    "доставка",
    "заказ",
    "качество",
];
