//! The statements that there are. Queries are sqlparser's; the few others are parsed here, and the rest are refused.

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{Ident, Query};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer};
use itertools::Itertools;
use tukwila_wrappers::catalog::Format;

use super::dialect::Tukwila;
use super::tokens::{bind, demote_keywords, number_marks, parameter, select_all};
use super::{MAX_BYTES, MAX_NESTING, Parameters, Result, STACK, Select, SqlError, Text, script, tidy};

pub enum Statement {
    Select(Select),
    Explain(Select),
    ExplainAnalyze(Select, Rendering),
    Describe(Select),
    /// Collects statistics on the tables that it reads.
    Analyze(Select),
    /// With no value, back to the default.
    Set {
        key: String,
        value: Option<String>,
    },
    /// One setting, or all.
    Show(Option<String>),
    ShowTables,
    Attach {
        url: String,
        name: String,
    },
    CreateView {
        name: String,
        sql: String,
        select: Select,
        replace: bool,
    },
    CreateTable {
        name: String,
        select: Select,
        replace: bool,
    },
    CreateRule {
        text: String,
    },
    Drop {
        object: Object,
        name: String,
        if_exists: bool,
    },
    Copy {
        select: Select,
        target: String,
        format: Option<Format>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Object {
    Source,
    Table,
    View,
    Rule,
}

#[derive(Debug, Clone, Copy)]
pub enum Rendering {
    Text,
    Json,
    Html,
}

impl Statement {
    pub fn parse(text: Text, parameters: &Parameters) -> Result<Self> {
        if text.sql.len() <= MAX_BYTES
            && let Some(rule) = rule_in(&text.sql)
        {
            return Ok(Self::CreateRule { text: rule.into() });
        }
        let mut tokens = tokenize(&text)?;
        let values = bind(&mut tokens, parameters, &text)?;
        read(&text, tokens, parameters, values, |reader| reader.whole(Reader::statement))
    }
}

pub(super) fn tokenize(text: &Text) -> Result<Vec<TokenWithSpan>> {
    if text.sql.len() > MAX_BYTES {
        return Err(text.mistake(Span::empty(), format!("the statement is longer than {} MiB", MAX_BYTES >> 20)));
    }
    let tokens = Tokenizer::new(&Tukwila::for_text(&text.sql), &text.sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| text.syntax(error.into(), Span::empty()))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    demote_keywords(&mut tokens);
    number_marks(&mut tokens, text)?;
    Ok(select_all(tokens))
}

/// The syntax tree and the quoted identifiers, if the statement is a query that the caller `keeps`.
pub(super) fn untidied(
    text: &Text,
    tokens: Vec<TokenWithSpan>,
    keeps: fn(&Query) -> bool,
) -> Result<Option<(Query, Vec<String>)>> {
    read(text, tokens, &Parameters::new(), vec![], |reader| {
        let query = reader.at_query().then(|| reader.whole(|reader| Ok(reader.parser.parse_query()?))).transpose()?;
        Ok(query.filter(|query| keeps(query)).map(|query| (*query, reader.quoted.clone())))
    })
}

fn read<T>(
    text: &Text,
    tokens: Vec<TokenWithSpan>,
    parameters: &Parameters,
    values: Vec<ScalarValue>,
    read: impl FnOnce(&mut Reader) -> Read<T>,
) -> Result<T> {
    let quoted = tokens.iter().filter_map(|token| match &token.token {
        Token::Word(word) if word.quote_style.is_some() => Some(word.value.clone()),
        _ => None,
    });
    let (quoted, dialect) = (quoted.collect(), Tukwila::for_text(&text.sql));

    // The parser loops over a chain such as `1 + 1 + …`, but dropping its tree recurses down it.
    let stack = STACK + 256 * tokens.len();
    let parser = Parser::new(&dialect).with_recursion_limit(2 * MAX_NESTING).with_tokens_with_locations(tokens);
    let mut reader = Reader { parser, text, parameters, quoted, values };
    stacker::maybe_grow(stack, stack, || read(&mut reader)).map_err(|problem| match problem {
        Problem::Syntax(error) => text.syntax(error, reader.parser.peek_token_ref().span),
        Problem::Other(error) => error,
    })
}

impl Select {
    pub fn parse(text: Text, parameters: &Parameters) -> Result<Self> {
        match Statement::parse(text.clone(), parameters)? {
            Statement::Select(select) => Ok(select),
            _ => Err(text.mistake(Span::empty(), "this must be a query")),
        }
    }
}

/// What follows `CREATE` in `CREATE RULE …`, which is in the rule language.
fn rule_in(sql: &str) -> Option<&str> {
    let mut words = script::words(sql);
    let ((_, create), (start, rule)) = (words.next()?, words.next()?);
    (create.eq_ignore_ascii_case("create") && rule.eq_ignore_ascii_case("rule")).then(|| &sql[start..])
}

struct Reader<'a> {
    parser: Parser<'a>,
    text: &'a Text,
    parameters: &'a Parameters,
    quoted: Vec<String>,
    values: Vec<ScalarValue>,
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum Problem {
    Syntax(#[from] ParserError),
    Other(#[from] SqlError),
}

type Read<T> = Result<T, Problem>;

impl Reader<'_> {
    fn whole<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        let statement = read(self)?;
        while self.parser.consume_token(&Token::SemiColon) {}
        if self.parser.peek_token_ref().token != Token::EOF {
            return self.expected("the end of the statement");
        }
        Ok(statement)
    }

    fn statement(&mut self) -> Read<Statement> {
        if self.at_query() {
            return Ok(Statement::Select(self.select()?));
        }
        let first = self.parser.next_token();
        match first.token.to_string().to_lowercase().as_str() {
            "explain" => self.explain(),
            "describe" | "desc" => Ok(Statement::Describe(self.query_or_table()?)),
            "analyze" | "analyse" => Ok(Statement::Analyze(self.query_or_table()?)),
            "set" => {
                self.take("session");
                let key = self.setting()?;
                let _ = self.parser.consume_token(&Token::Eq) || self.take("to");
                Ok(Statement::Set { key, value: if self.take("default") { None } else { Some(self.value()?) } })
            }
            "reset" => Ok(Statement::Set { key: self.setting()?, value: None }),
            "show" if self.take("tables") => Ok(Statement::ShowTables),
            "show" if self.take("all") => Ok(Statement::Show(None)),
            "show" => Ok(Statement::Show(Some(self.setting()?))),
            // Whatever is wrong with it, it may hold a password, so none of it is quoted.
            "attach" => {
                self.attach().ok_or_else(|| self.text.mistake(Span::empty(), "write ATTACH 'URL' AS name").into())
            }
            "detach" => self.drop(Object::Source),
            "create" => self.create(),
            "drop" => {
                let object =
                    self.one_of(&[("view", Object::View), ("table", Object::Table), ("rule", Object::Rule)])?;
                self.drop(object)
            }
            "copy" => self.copy(),
            word @ ("insert" | "update" | "delete" | "merge" | "truncate" | "alter" | "grant" | "revoke") => {
                let message = format!("{} is not supported: tukwila only reads its sources", word.to_uppercase());
                Err(self.text.mistake(first.span, message).into())
            }
            word => {
                let known = "select with from explain describe analyze set reset show attach detach create drop copy";
                let mistake = self.text.mistake(first.span, format!("no statement starts with `{first}`"));
                Err(mistake.help(format!("they start with one of: {known}")).offering(word, known.split(' ')).into())
            }
        }
    }

    fn attach(&mut self) -> Option<Statement> {
        self.take("database");
        let url = self.value().ok().filter(|url| !url.contains("password=") || url.contains("://"))?;
        let name = self.take("as").then(|| self.name().ok())??;
        matches!(self.parser.peek_token_ref().token, Token::EOF | Token::SemiColon)
            .then_some(Statement::Attach { url, name })
    }

    fn explain(&mut self) -> Read<Statement> {
        let bracketed = !self.at_query() && self.parser.consume_token(&Token::LParen);
        let mut rendering = (self.take("analyze") || self.take("analyse")).then_some(Rendering::Text);
        let _ = self.parser.consume_token(&Token::Comma);
        if rendering.is_some() && self.take("format") {
            rendering = Some(self.one_of(&[
                ("text", Rendering::Text),
                ("json", Rendering::Json),
                ("html", Rendering::Html),
            ])?);
        }
        if bracketed {
            self.parser.expect_token(&Token::RParen)?;
        }
        let select = self.select()?;
        Ok(match rendering {
            Some(rendering) => Statement::ExplainAnalyze(select, rendering),
            None => Statement::Explain(select),
        })
    }

    fn create(&mut self) -> Read<Statement> {
        let replace = self.parser.parse_keywords(&[Keyword::OR, Keyword::REPLACE]);
        let temporary = self.take("temp") || self.take("temporary");
        let is_view = self.take("view");
        if !(is_view || temporary && self.take("table")) {
            return self.expected("VIEW, TEMP TABLE or RULE");
        }
        let name = self.name()?;
        let columns = self.parser.parse_parenthesized_column_list(IsOptional::Optional, false)?;
        self.parser.expect_keyword_is(Keyword::AS)?;
        let start = self.text.offset(self.parser.peek_token_ref().span.start);
        let mut select = self.select()?;
        let mut sql = script::split(&self.text.sql[start..]).concat();
        if !columns.is_empty() {
            // On lines of its own, since it may end in a comment.
            sql = format!("select * from (\n{sql}\n) as named ({})", columns.iter().join(", "));
            select = Select::parse(Text { sql: sql.as_str().into(), view: None }, self.parameters)?;
        }
        if !is_view {
            return Ok(Statement::CreateTable { name, select, replace });
        }
        Ok(Statement::CreateView { name, sql, select, replace })
    }

    fn drop(&mut self, object: Object) -> Read<Statement> {
        let if_exists = self.parser.parse_keywords(&[Keyword::IF, Keyword::EXISTS]);
        Ok(Statement::Drop { object, name: self.name()?, if_exists })
    }

    fn copy(&mut self) -> Read<Statement> {
        let select = if self.parser.consume_token(&Token::LParen) {
            let select = self.select()?;
            self.parser.expect_token(&Token::RParen)?;
            select
        } else {
            self.query_or_table()?
        };
        self.parser.expect_keyword_is(Keyword::TO)?;
        let mut target = self.file_name()?;
        while self.parser.consume_token(&Token::StringConcat) {
            target += &self.file_name()?;
        }
        self.take("with");
        let mut format = None;
        if self.parser.consume_token(&Token::LParen) {
            loop {
                if self.one_of(&[("format", true), ("header", false)])? {
                    use Format::*;
                    format =
                        Some(self.one_of(&[("parquet", Parquet), ("csv", Csv), ("json", Json), ("ndjson", Ndjson)])?);
                } else {
                    // There always is a header.
                    self.take("true");
                }
                if !self.parser.consume_token(&Token::Comma) {
                    break;
                }
            }
            self.parser.expect_token(&Token::RParen)?;
        }
        Ok(Statement::Copy { select, target, format })
    }

    /// A parameter, or a string in which each `$name` or `${name}` is one.
    fn file_name(&mut self) -> Read<String> {
        let TokenWithSpan { token, span } = self.parser.peek_token();
        let is_written = self.text.sql[self.text.offset(span.start)..].starts_with('\'');
        if !matches!(token, Token::SingleQuotedString(_) | Token::Placeholder(_)) {
            return self.expected("a file name in single quotes");
        }
        let written = self.value()?;
        let (mut name, mut rest) = (String::new(), written.as_str());
        while let Some((before, after)) = rest.split_once('$').filter(|_| is_written) {
            let bare = after.split_at(after.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(after.len()));
            let (key, after) = after.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or(bare);
            name += before;
            name += &if key.is_empty() {
                "$".into()
            } else {
                parameter(key, self.parameters, self.text, span)?.to_string()
            };
            rest = after;
        }
        Ok(name + rest)
    }

    fn at_query(&self) -> bool {
        let first =
            (0..).map(|n| &self.parser.peek_nth_token_ref(n).token).take(4).find(|token| **token != Token::LParen);
        first.is_none_or(|token| {
            use Keyword::{FROM, SELECT, VALUES, WITH};
            matches!(token, Token::Word(word) if [SELECT, WITH, FROM, VALUES].contains(&word.keyword))
        })
    }

    fn select(&mut self) -> Read<Select> {
        let query = self.parser.parse_query()?;
        self.tidied(query)
    }

    /// A table's name stands for `FROM` that table.
    fn query_or_table(&mut self) -> Read<Select> {
        if self.at_query() {
            return self.select();
        }
        self.take("table");
        let mut tokens = vec![TokenWithSpan::wrap(Token::make_keyword("FROM")), self.parser.next_token()];
        while self.parser.peek_token_ref().token == Token::Period {
            tokens.extend([self.parser.next_token(), self.parser.next_token()]);
        }
        let query = Parser::new(&Tukwila::for_text("")).with_tokens_with_locations(select_all(tokens)).parse_query()?;
        self.tidied(query)
    }

    fn tidied(&mut self, mut query: Box<Query>) -> Read<Select> {
        let notes = tidy::tidy(&mut query, self.text)?;
        Ok(Select {
            text: self.text.clone(),
            query,
            quoted: self.quoted.clone(),
            values: self.values.clone(),
            is_open: false,
            notes,
        })
    }

    fn setting(&mut self) -> Read<String> {
        if self.parser.parse_keywords(&[Keyword::TIME, Keyword::ZONE]) { Ok("timezone".into()) } else { self.name() }
    }

    fn name(&mut self) -> Read<String> {
        let Ident { value, quote_style, .. } = self.parser.parse_identifier()?;
        Ok(if quote_style.is_some() { value } else { value.to_ascii_lowercase() })
    }

    /// A string, a word, a parameter or a number with its unit.
    fn value(&mut self) -> Read<String> {
        let value = match self.parser.peek_token().token {
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text,
            Token::Word(word) => word.value,
            Token::Placeholder(id) => id[1..].parse().map_or(id, |n: usize| self.values[n - 1].to_string()),
            Token::Number(number, _) if matches!(self.parser.peek_nth_token_ref(1).token, Token::Word(_)) => {
                self.parser.advance_token();
                format!("{number}{}", self.parser.peek_token_ref())
            }
            Token::Number(number, _) => number,
            _ => return self.expected("a value"),
        };
        self.parser.advance_token();
        Ok(value)
    }

    /// Passes `word` if it comes next.
    fn take(&mut self, word: &str) -> bool {
        let next = &self.parser.peek_token_ref().token;
        let found =
            matches!(next, Token::Word(next) if next.quote_style.is_none() && next.value.eq_ignore_ascii_case(word));
        found && self.parser.consume_token(&next.clone())
    }

    fn one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Read<T> {
        let next = self.parser.peek_token_ref().to_string();
        let Some((_, choice)) = choices.iter().find(|(word, _)| next.trim_matches('\'').eq_ignore_ascii_case(word))
        else {
            return self
                .expected(&choices.iter().map(|(word, _)| word.to_uppercase()).collect::<Vec<_>>().join(" or "));
        };
        self.parser.advance_token();
        Ok(*choice)
    }

    fn expected<T>(&self, what: &str) -> Read<T> {
        Ok(self.parser.expected_ref(what, self.parser.peek_token_ref())?)
    }
}
