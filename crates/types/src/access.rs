//! Rights on paths, and the changes that statements make to users, groups and permissions.

use crate::{Result, bail};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

/// Its members may do everything.
pub const ADMINS: &str = "ADMINS";
/// Every user is a member.
pub const USERS: &str = "USERS";

/// A set of rights. The bits are stored, so none may change its meaning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rights(u32);

impl Rights {
    pub const NONE: Self = Self(0);
    pub const CONNECT: Self = Self(1);
    pub const SELECT_ROW: Self = Self(1 << 1);
    pub const UPDATE_ROW: Self = Self(1 << 2);
    pub const ERASE_ROW: Self = Self(1 << 3);
    pub const CREATE_DIRECTORY: Self = Self(1 << 4);
    pub const CREATE_TABLE: Self = Self(1 << 5);
    pub const CREATE_QUEUE: Self = Self(1 << 6);
    pub const REMOVE_SCHEMA: Self = Self(1 << 7);
    pub const DESCRIBE_SCHEMA: Self = Self(1 << 8);
    pub const ALTER_SCHEMA: Self = Self(1 << 9);
    pub const GRANT: Self = Self(1 << 10);
    const CREATE_DATABASE: Self = Self(1 << 11);
    const DROP_DATABASE: Self = Self(1 << 12);
    pub const ALL: Self = Self((1 << 13) - 1);
    /// Any of these lets its holder see that a path exists, and describe it.
    pub const ON_OBJECTS: Self = Self(Self::READ.0 | Self::WRITE.0 | Self::GRANT.0);

    const MODIFY: Self = Self(Self::UPDATE_ROW.0 | Self::ERASE_ROW.0);
    const CREATE: Self = Self(Self::CREATE_DIRECTORY.0 | Self::CREATE_TABLE.0 | Self::CREATE_QUEUE.0);
    const READ: Self = Self(Self::SELECT_ROW.0 | Self::DESCRIBE_SCHEMA.0);
    const WRITE: Self = Self(Self::MODIFY.0 | Self::CREATE.0 | Self::REMOVE_SCHEMA.0 | Self::ALTER_SCHEMA.0);
    const MANAGE: Self = Self(Self::CREATE_DATABASE.0 | Self::DROP_DATABASE.0);

    /// The keyword and YDB's name of each right. A set comes before its parts, and a keyword before its prefixes.
    pub const NAMED: [(&str, &str, Self); 23] = [
        ("FULL LEGACY", "ydb.generic.full_legacy", Self(Self::ON_OBJECTS.0 | Self::MANAGE.0)),
        ("FULL", "ydb.generic.full", Self::ALL),
        ("USE LEGACY", "ydb.generic.use_legacy", Self::ON_OBJECTS),
        ("USE", "ydb.generic.use", Self(Self::ON_OBJECTS.0 | Self::CONNECT.0)),
        ("MANAGE", "ydb.generic.manage", Self::MANAGE),
        ("INSERT", "ydb.generic.write", Self::WRITE),
        ("MODIFY TABLES", "ydb.tables.modify", Self::MODIFY),
        ("SELECT ROW", "ydb.granular.select_row", Self::SELECT_ROW),
        ("SELECT TABLES", "ydb.tables.read", Self::SELECT_ROW),
        ("SELECT", "ydb.generic.read", Self::READ),
        ("UPDATE ROW", "ydb.granular.update_row", Self::UPDATE_ROW),
        ("ERASE ROW", "ydb.granular.erase_row", Self::ERASE_ROW),
        ("CREATE DIRECTORY", "ydb.granular.create_directory", Self::CREATE_DIRECTORY),
        ("CREATE TABLE", "ydb.granular.create_table", Self::CREATE_TABLE),
        ("CREATE QUEUE", "ydb.granular.create_queue", Self::CREATE_QUEUE),
        ("REMOVE SCHEMA", "ydb.granular.remove_schema", Self::REMOVE_SCHEMA),
        ("DESCRIBE SCHEMA", "ydb.granular.describe_schema", Self::DESCRIBE_SCHEMA),
        ("LIST", "ydb.generic.list", Self::DESCRIBE_SCHEMA),
        ("ALTER SCHEMA", "ydb.granular.alter_schema", Self::ALTER_SCHEMA),
        ("GRANT", "ydb.access.grant", Self::GRANT),
        ("CONNECT", "ydb.database.connect", Self::CONNECT),
        ("CREATE", "ydb.database.create", Self::CREATE_DATABASE),
        ("DROP", "ydb.database.drop", Self::DROP_DATABASE),
    ];

    /// By YDB's name or by keyword, in any case, and with `_` for a space.
    pub fn named(text: &str) -> Result<Self> {
        let keyword = text.replace('_', " ");
        let is_meant = |(own, name, _): &&(&str, &str, Self)| {
            own.eq_ignore_ascii_case(&keyword) || name.eq_ignore_ascii_case(text)
        };
        match Self::NAMED.iter().find(is_meant) {
            Some((.., rights)) => Ok(*rights),
            None => bail!(BadRequest, "there is no right `{text}`; try `ydb.generic.read`, `.write` or `.full`"),
        }
    }

    pub fn all_named(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        names.into_iter().try_fold(Self::NONE, |rights, name| Ok(rights | Self::named(name.as_ref())?))
    }

    /// YDB's names, as few as cover the set.
    pub fn names(self) -> Vec<&'static str> {
        self.cover().map(|(_, name)| name).collect()
    }

    pub fn contains(self, other: Self) -> bool {
        other - self == Self::NONE
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    fn cover(mut self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let mut largest_first = Self::NAMED;
        largest_first.sort_by_key(|(.., rights)| rights.0.count_zeros());
        largest_first.into_iter().filter_map(move |(keyword, name, rights)| {
            self.contains(rights).then(|| self = self - rights).map(|()| (keyword, name))
        })
    }
}

/// As GRANT spells them.
impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cover().map(|(keyword, _)| keyword).collect::<Vec<_>>().join(", "))
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Rights {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Rights {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// Text that no `Debug` output shows.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("********")
    }
}

/// A role is a user or a group. The two share one set of names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RoleKind {
    User,
    Group,
}

impl fmt::Display for RoleKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::User { "user" } else { "group" })
    }
}

/// One step of a statement about the role with this kind and name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RoleChange {
    pub kind: RoleKind,
    pub name: String,
    pub action: RoleAction,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum RoleAction {
    Create,
    Drop {
        if_exists: bool,
    },
    Rename(String),
    /// With none, the user cannot log in by password. Either way its tokens end.
    SetPassword(Option<Secret>),
    AllowLogin(bool),
    AddMember(String),
    DropMember(String),
    /// The public half of a service account's key, in PEM.
    AddKey {
        id: String,
        public_key: String,
    },
    /// The user's tokens end with it.
    DropKey(String),
}

/// A change to who may do what on one path. Roles go by name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum PermissionChange {
    Grant(String, Rights),
    Revoke(String, Rights),
    /// Replaces whatever the role was granted on this path.
    Set(String, Rights),
    /// Revokes everything that was granted on this path.
    Clear,
    Owner(String),
    /// Whether the rights on the directories above count here.
    Inherit(bool),
}

/// Who may do what on one path.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Permissions {
    /// `None` if no user made it, or that user was dropped.
    pub owner: Option<String>,
    /// What was granted on the path itself.
    pub granted: Vec<(String, Rights)>,
    /// With what it inherits, and its owners' rights.
    pub effective: Vec<(String, Rights)>,
    pub inherits: bool,
}
