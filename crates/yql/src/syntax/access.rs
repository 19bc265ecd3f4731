//! Statements about users, groups and rights.

use super::ast::Statement;
use super::lexer::Kind;
use super::{Parser, Result, fail};
use weir_types::access::{PermissionChange, Rights, RoleAction, RoleChange, RoleKind, Secret};

impl Parser<'_> {
    pub(super) fn access_statement(&mut self) -> Result<Option<Statement>> {
        use RoleKind::{Group, User};
        let changes = if let Some(kind) = self.choose(&[("CREATE USER", User), ("CREATE GROUP", Group)]) {
            let name = self.role_name()?;
            let actions = match kind {
                User => self.user_options()?,
                Group => self.after("WITH USER", |parser| parser.members(RoleAction::AddMember))?.unwrap_or_default(),
            };
            about(kind, &name, [RoleAction::Create].into_iter().chain(actions))
        } else if let Some(kind) = self.choose(&[("ALTER USER", User), ("ALTER GROUP", Group)]) {
            about(kind, &self.role_name()?, self.role_alterations(kind)?)
        } else if let Some(kind) = self.choose(&[("DROP USER", User), ("DROP GROUP", Group)]) {
            let action = RoleAction::Drop { if_exists: self.eat("IF EXISTS") };
            let names = self.commas(Self::role_name)?;
            names.into_iter().map(|name| RoleChange { kind, name, action: action.clone() }).collect()
        } else if let Some(is_grant) = self.choose(&[("GRANT", true), ("REVOKE", false)]) {
            return self.grant(is_grant).map(Some);
        } else {
            return Ok(None);
        };
        Ok(Some(Statement::Roles(changes)))
    }

    fn role_name(&mut self) -> Result<String> {
        Ok(self.name_or_string()?.text)
    }

    fn members(&mut self, action: fn(String) -> RoleAction) -> Result<Vec<RoleAction>> {
        self.commas(|parser| parser.role_name().map(action))
    }

    fn role_alterations(&mut self, kind: RoleKind) -> Result<Vec<RoleAction>> {
        if let Some(name) = self.after("RENAME TO", Self::role_name)? {
            Ok(vec![RoleAction::Rename(name)])
        } else if kind == RoleKind::User {
            let options = self.user_options()?;
            if options.is_empty() { Err(self.expected("PASSWORD, LOGIN, NOLOGIN or RENAME TO")) } else { Ok(options) }
        } else if self.eat("ADD USER") {
            self.members(RoleAction::AddMember)
        } else if self.eat("DROP USER") {
            self.members(RoleAction::DropMember)
        } else {
            Err(self.expected("ADD USER, DROP USER or RENAME TO"))
        }
    }

    fn user_options(&mut self) -> Result<Vec<RoleAction>> {
        let mut actions = Vec::new();
        self.eat("WITH");
        loop {
            self.refuse(&["HASH"])?;
            if self.eat("PASSWORD") || self.eat("ENCRYPTED PASSWORD") {
                actions.push(RoleAction::SetPassword(self.password()?));
            } else if let Some(is_allowed) = self.choose(&[("LOGIN", true), ("NOLOGIN", false)]) {
                actions.push(RoleAction::AllowLogin(is_allowed));
            } else {
                return Ok(actions);
            }
        }
    }

    /// No error here repeats what was typed.
    fn password(&mut self) -> Result<Option<Secret>> {
        let span = self.span();
        if self.eat("NULL") {
            return Ok(None);
        } else if self.kind() != Kind::String {
            fail!(span, "a password goes in quotes");
        }
        let Ok(password) = String::from_utf8(self.string()?.0) else { fail!(span, "a password must be valid UTF-8") };
        Ok(Some(Secret(password)))
    }

    fn grant(&mut self, is_grant: bool) -> Result<Statement> {
        let takes_grant_option = !is_grant && self.eat("GRANT OPTION FOR");
        let mut rights = self.commas(Self::right)?.into_iter().fold(Rights::NONE, |all, own| all | own);
        self.expect("ON")?;
        let paths = self.commas(Self::table_path)?;
        self.expect(if is_grant { "TO" } else { "FROM" })?;
        let roles = self.commas(Self::role_name)?;
        if takes_grant_option || is_grant && self.eat("WITH GRANT OPTION") {
            rights = rights | Rights::GRANT;
        }
        let change = if is_grant { PermissionChange::Grant } else { PermissionChange::Revoke };
        Ok(Statement::Permissions { paths, changes: roles.into_iter().map(|role| change(role, rights)).collect() })
    }

    fn right(&mut self) -> Result<Rights> {
        if self.kind() == Kind::String {
            let name = self.name_or_string()?;
            return Rights::named(&name.text).map_err(|error| name.span.fault(error.kind, error.message));
        }
        let all = [("ALL PRIVILEGES", Rights::ALL), ("ALL", Rights::ALL)];
        let found = self.choose(&all).or_else(|| self.choose(&Rights::NAMED.map(|(keyword, _, own)| (keyword, own))));
        found.ok_or_else(|| self.expected("a right, such as SELECT, INSERT, UPDATE ROW, ERASE ROW or ALL"))
    }
}

fn about(kind: RoleKind, name: &str, actions: impl IntoIterator<Item = RoleAction>) -> Vec<RoleChange> {
    actions.into_iter().map(|action| RoleChange { kind, name: name.into(), action }).collect()
}
