//! The syntax tree: the script as written, with a span on everything that an error can point at.

use super::Span;
use crate::{Comparison, JoinKind, TtlUnit, Value, WriteMode};
use std::sync::Arc;
use weir_types::YqlType;
use weir_types::access::{PermissionChange, RoleChange};

/// Starts the [`Name`] of a table that is given as `$name`. No path can hold it.
pub const NAMED_PATH: char = '\0';

#[derive(Debug, Clone)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

#[derive(Debug)]
pub enum Statement {
    Boundary(Boundary, Span),
    Pragma {
        name: Name,
        values: Vec<Name>,
    },
    Declare {
        name: Name,
        ty: YqlType,
    },
    Bind(Binding),
    Select(Box<Query>),
    Export(Box<Export>),
    Describe(Name),
    ShowView(Name),
    Schema(Schema),
    Roles(Vec<RoleChange>),
    Permissions {
        paths: Vec<Name>,
        changes: Vec<PermissionChange>,
    },
    /// With rows to write: `INTO t (columns) rows`, `UPDATE t ON rows` or `DELETE FROM t ON rows`.
    Write {
        mode: WriteMode,
        table: Name,
        columns: Vec<Name>,
        rows: Rows,
        returning: Returning,
    },
    /// UPDATE, or DELETE if nothing is set.
    Change {
        table: Name,
        /// Several columns take a tuple, or the columns of a subquery.
        set: Vec<(Vec<Name>, Expr)>,
        filter: Option<Expr>,
        returning: Returning,
    },
}

/// `$a = value`, or `$a, $b = tuple`.
#[derive(Debug)]
pub struct Binding {
    pub names: Vec<Name>,
    pub value: Expr,
    /// Whether the script uses it more than once, directly or through other names.
    pub is_repeated: bool,
}

#[derive(Debug)]
pub enum Rows {
    Values(Vec<Row>),
    Query(Box<Query>),
}

#[derive(Debug)]
pub struct Row {
    pub values: Vec<Expr>,
    pub span: Span,
}

/// The columns after RETURNING; none for `*`.
pub type Returning = Option<Vec<Name>>;

#[derive(Debug)]
pub enum Schema {
    CreateTable(Box<CreateTable>),
    AlterTable {
        path: Name,
        alterations: Vec<Alteration>,
    },
    DropTable {
        path: Name,
        if_exists: bool,
    },
    /// `text` is a script that means the same as `query` does here.
    CreateView {
        path: Name,
        if_not_exists: bool,
        settings: Vec<Setting>,
        query: Box<Query>,
        text: String,
    },
    DropView {
        path: Name,
        if_exists: bool,
    },
    CreateViewTable {
        path: Name,
        if_not_exists: bool,
        columns: Vec<ColumnDefinition>,
        annotations: Vec<Annotation>,
    },
    /// `ALTER YDBVIEW`
    AlterViewTable {
        path: Name,
        alterations: Vec<Alteration>,
    },
    DropViewTable {
        path: Name,
        if_exists: bool,
    },
    Topic(Topic),
    Transfer(Transfer),
}

#[derive(Debug)]
pub enum Topic {
    Create { path: Name, if_not_exists: bool, actions: Vec<TopicAction> },
    Alter { path: Name, if_exists: bool, actions: Vec<TopicAction> },
    Drop { path: Name, if_exists: bool },
}

#[derive(Debug)]
pub enum TopicAction {
    Change(Vec<Change>),
    AddConsumer(Name, Vec<Change>),
    AlterConsumer(Name, Vec<Change>),
    DropConsumer(Name),
}

/// A setting, with no value if it is RESET.
pub type Change = (Name, Option<Expr>);

#[derive(Debug)]
pub enum Transfer {
    Create {
        path: Name,
        if_not_exists: bool,
        source: Name,
        target: Name,
        lambda: TransferLambda,
        settings: Vec<Change>,
    },
    Alter {
        path: Name,
        lambda: Option<TransferLambda>,
        settings: Vec<Change>,
    },
    Drop {
        path: Name,
        if_exists: bool,
    },
}

#[derive(Debug)]
pub struct TransferLambda {
    pub expr: Expr,
    /// A script that ends with `expr`, and gives it the same meaning.
    pub text: String,
}

#[derive(Debug)]
pub struct Export {
    /// The function's.
    pub name: Name,
    /// Selects the function's arguments.
    pub select: Select,
    pub parameters: Vec<Setting>,
    pub partition: Vec<Aliased>,
    pub order: Vec<OrderKey>,
    pub alias: Option<Name>,
}

#[derive(Debug)]
pub struct CreateTable {
    pub path: Name,
    pub is_temporary: bool,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnDefinition>,
    pub key: Vec<Name>,
    pub hash_columns: Vec<Name>,
    /// Its indexes, families and settings.
    pub alterations: Vec<Alteration>,
    pub query: Option<Box<Query>>,
}

#[derive(Debug)]
pub struct ColumnDefinition {
    pub name: Name,
    /// Optional, unless declared NOT NULL.
    pub ty: YqlType,
    pub is_serial: bool,
    pub is_key: bool,
    pub family: Option<Name>,
    pub default: Option<Expr>,
    pub annotations: Vec<Annotation>,
}

/// `key@value`, on a view table or on one of its columns.
pub type Annotation = (Name, Name);

#[derive(Debug)]
pub enum Alteration {
    AddColumn(ColumnDefinition),
    DropColumn(Name),
    NotNull(Name, bool),
    Default(Name, Option<Expr>),
    Family { column: Name, family: Name },
    AddFamily(Name, Vec<Setting>),
    AlterFamily(Name, Setting),
    AddIndex { name: Name, columns: Vec<Name>, cover: Vec<Name>, is_unique: bool },
    DropIndex(Name),
    AddChangefeed(Name, Vec<Setting>),
    DropChangefeed(Name),
    RenameIndex { from: Name, to: Name },
    Set(Name, Expr),
    Ttl { name: Name, after: Expr, column: Name, unit: Option<TtlUnit> },
    Reset(Name),
    Rename(Name),
}

pub type Setting = (Name, Expr);

#[derive(Debug)]
pub struct Query {
    pub first: Operand,
    pub rest: Vec<(SetOperator, Operand)>,
    pub order: Vec<OrderKey>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
    pub span: Span,
}

#[derive(Debug)]
pub enum Operand {
    Select(Box<Select>),
    Nested(Box<Query>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetOperator {
    UnionAll,
    Union,
    Intersect,
    Except,
}

#[derive(Debug)]
pub struct OrderKey {
    pub expr: Expr,
    pub descending: bool,
}

#[derive(Debug, Default)]
pub struct Select {
    pub distinct: bool,
    pub items: Vec<Item>,
    pub without: Vec<Expr>,
    pub from: Option<(Source, Vec<Join>)>,
    pub filter: Option<Expr>,
    pub group: Option<Group>,
    pub having: Option<Expr>,
    pub windows: Vec<(Name, Window)>,
    pub span: Span,
}

impl Select {
    /// The aliases of all but bare columns, whose own names would be better to suggest.
    pub fn computed_names(&self) -> Vec<String> {
        let name = |item: &Item| match item {
            Item::One(Aliased { expr, alias: Some(alias) }) if expr.as_column().is_none() => Some(alias.text.clone()),
            _ => None,
        };
        self.items.iter().filter_map(name).collect()
    }
}

#[derive(Debug)]
pub enum Item {
    /// `*` or `t.*`
    All(Option<Name>, Span),
    One(Aliased),
}

#[derive(Debug)]
pub struct Aliased {
    pub expr: Expr,
    pub alias: Option<Name>,
}

#[derive(Debug, Default)]
pub struct Group {
    pub keys: Vec<Aliased>,
    /// The grouping sets, as positions in `keys`. A plain GROUP BY has one.
    pub sets: Vec<Vec<usize>>,
}

#[derive(Debug)]
pub struct Source {
    pub kind: SourceKind,
    /// `VIEW index`
    pub index: Option<Name>,
    pub alias: Option<Name>,
    pub column_names: Vec<Name>,
    pub flatten: Option<Flatten>,
    pub any: bool,
    pub span: Span,
}

/// A source that is, or may name, a path.
#[derive(Debug)]
pub struct PathRead {
    pub path: Name,
    /// Where an alias would go, if it has none.
    pub alias_at: Option<u32>,
    /// The position of its statement in the script.
    pub statement: usize,
}

#[derive(Debug)]
pub enum SourceKind {
    Table(Name),
    Rows(Rows),
    /// `$name`: a subquery, or the path of a table.
    Binding(Expr),
    AsTable(Expr),
    Search(Vec<Aliased>),
    /// `parquet_scan(...)` or `glue(...)`
    Files {
        is_glue: bool,
        args: Vec<Aliased>,
    },
}

#[derive(Debug)]
pub enum Flatten {
    By(FlattenMode, Vec<Aliased>),
    Columns,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FlattenMode {
    Auto,
    List,
    Dict,
    Optional,
}

#[derive(Debug)]
pub struct Join {
    pub kind: JoinKind,
    /// EXCLUSION: a full join without the rows that match.
    pub exclusive: bool,
    pub source: Source,
    pub on: Option<Expr>,
    pub using: Vec<Name>,
}

#[derive(Debug, Default)]
pub struct Window {
    pub partition: Vec<Aliased>,
    pub order: Vec<OrderKey>,
    pub frame: Option<Box<Frame>>,
}

#[derive(Debug)]
pub struct Frame {
    /// RANGE, and not ROWS.
    pub by_peers: bool,
    pub start: Bound,
    pub end: Bound,
    pub span: Span,
}

#[derive(Debug)]
pub enum Bound {
    Unbounded,
    CurrentRow,
    /// With -1 for PRECEDING, and 1 for FOLLOWING.
    Rows(Expr, i64),
}

#[derive(Debug)]
pub enum Over {
    Named(Name),
    Inline(Window),
}

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum ExprKind {
    Literal(Value, YqlType),
    /// A string with no suffix, whose type a pragma chooses.
    Text(Box<[u8]>),
    Name(String),
    /// Double quotes in an export: the column of that name if there is one, else a string.
    NameOrText(String),
    Binding(String),
    Type(YqlType),
    Member(Box<Expr>, Name),
    Index(Box<[Expr; 2]>),
    Call(Box<Call>),
    /// Syntax that stands for a function of the library.
    Builtin(&'static str, Vec<Aliased>),
    Unary(Unary, Box<Expr>),
    Binary(Binary, Box<[Expr; 2]>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Between {
        operands: Box<[Expr; 3]>,
        symmetric: bool,
    },
    In(Box<[Expr; 2]>),
    /// `subject` is that of `CASE subject WHEN`.
    Case {
        subject: Option<Box<Expr>>,
        branches: Vec<(Expr, Expr)>,
        otherwise: Box<Expr>,
    },
    Tuple(Vec<Expr>),
    Lambda(Arc<Lambda>),
    Subquery(Box<Query>),
    Exists(Box<Expr>),
}

#[derive(Debug)]
pub struct Call {
    pub callee: Expr,
    pub args: Vec<Aliased>,
    pub star: bool,
    pub distinct: bool,
    pub ignore_nulls: bool,
    pub over: Option<Over>,
}

#[derive(Debug)]
pub struct Lambda {
    pub parameters: Vec<Name>,
    /// How many parameters have no `?`.
    pub required: usize,
    pub bindings: Vec<Binding>,
    pub body: Expr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unary {
    Plus,
    Minus,
    BitNot,
    Not,
    IsNull,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binary {
    Arithmetic(crate::Arithmetic),
    Bits(crate::Bits),
    Compare(Comparison),
    Same,
    Concat,
    Xor,
}

impl Expr {
    /// The name, with its table if it has one, of what is written like a column.
    pub fn as_column(&self) -> Option<(Option<&str>, &str)> {
        match &self.kind {
            ExprKind::Name(name) => Some((None, name)),
            ExprKind::Member(table, name) => match &table.kind {
                ExprKind::Name(table) => Some((Some(table), &name.text)),
                _ => None,
            },
            _ => None,
        }
    }
}

impl From<Expr> for Aliased {
    fn from(expr: Expr) -> Self {
        Self { expr, alias: None }
    }
}

/// A statement that ends one transaction of a script, and so begins the next.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Boundary {
    Begin,
    Commit,
    Rollback,
}
