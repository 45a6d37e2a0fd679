//! Random queries. Every relation in them has the columns `id`, `a`, `b` and `s`.

use itertools::Itertools;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::tables::{TABLES, WORDS};

const TOTAL_ORDER: &str = "order by 1 nulls first, 2 desc nulls last, 3 nulls last, 4 desc nulls first";

pub struct Query {
    pub sql: String,
    pub is_ordered: bool,
    /// It has a form that plain DataFusion gets wrong or cannot run.
    pub needs_postgres: bool,
}

impl Query {
    pub fn new(random: &mut StdRng) -> Self {
        let mut writer = Writer { random, aliases: 0, has_cte: false, needs_postgres: false };
        let with =
            if writer.random.random_ratio(1, 5) { format!("with c as ({}) ", writer.select(1)) } else { String::new() };
        writer.has_cte = !with.is_empty();
        let select = writer.select(2);
        let is_ordered = writer.random.random_ratio(1, 4);
        let tail = if is_ordered { writer.top() } else { String::new() };
        Self { sql: format!("{with}{select}{tail}"), is_ordered, needs_postgres: writer.needs_postgres }
    }
}

struct Writer<'a> {
    random: &'a mut StdRng,
    aliases: usize,
    has_cte: bool,
    needs_postgres: bool,
}

impl Writer<'_> {
    fn pick<'a, T: ?Sized>(&mut self, options: &[&'a T]) -> &'a T {
        options.choose(self.random).unwrap()
    }

    fn top(&mut self) -> String {
        format!(" {TOTAL_ORDER} limit {} offset {}", self.random.random_range(1..12), self.random.random_range(0..2))
    }

    fn select(&mut self, depth: usize) -> String {
        let (mut from, first) = self.relation(depth);
        let (mut scope, mut conditions) = (vec![first], vec![]);
        for _ in 0..self.random.random_range(0..=1 + depth) {
            let (relation, alias) = self.relation(depth);
            let mut on = self.equality(&scope, &alias);
            scope.push(alias);
            match self.random.random_range(0..8) {
                0 => on += &format!(" and {}", self.equality(&scope[..scope.len() - 1], &scope[scope.len() - 1])),
                1 | 2 => on += &format!(" and {}", self.comparison(&scope)),
                _ => {}
            }
            let kind = self.pick(&["", "", "", "", "left ", "left ", "right ", "full "]);
            from += &format!(" {kind}join {relation} on {on}");
        }
        for _ in 0..self.random.random_range(0..3) {
            conditions.push(if depth > 0 && self.random.random() {
                self.subquery(&scope, depth - 1)
            } else {
                self.comparison(&scope)
            });
        }
        if !conditions.is_empty() {
            from += &format!(" where {}", conditions.join(" and "));
        }
        let [id, a, b] = [(); 3].map(|()| self.number(&scope));
        let s = self.text(&scope);
        let [sum, any] = [
            self.pick(&["sum", "sum", "count", "min"]),
            self.pick(&["count(*)", "count(*)", "max(X)", "count(distinct X)"]),
        ];
        let (sum, any) = (format!("cast({sum}({b}) as bigint)"), any.replace('X', &a));
        match self.random.random_range(0..10) {
            0 | 1 => format!("select {id} as id, {any} as a, {sum} as b, min({s}) as s from {from} group by 1"),
            2 => format!(
                "select count({id}) as id, {any} as a, {sum} as b, {s} as s from {from} group by 4 having count(*) < 9"
            ),
            3 => format!("select count(*) as id, {any} as a, {sum} as b, max({s}) as s from {from}"),
            4 => format!("select distinct {id} as id, {a} as a, {b} as b, {s} as s from {from}"),
            6 => {
                let sets = self.pick(&["rollup (x, y)", "cube (x, y)", "grouping sets ((x), (y), (x), ())"]);
                let (calls, rows) =
                    ("count(*) + grouping(y) as a, cast(sum(z) as bigint) as b", format!("{id} as x, {s} as y"));
                format!("select x as id, {calls}, y as s from (select {rows}, {b} as z from {from}) g group by {sets}")
            }
            5 if depth < 2 => {
                format!("select {id} as id, {a} as a, count(*) over (partition by {b}) as b, {s} as s from {from}")
            }
            _ => format!("select {id} as id, {a} as a, {b} as b, {s} as s from {from}"),
        }
    }

    /// Its text and its alias.
    fn relation(&mut self, depth: usize) -> (String, String) {
        let body = match self.random.random_range(0..16) {
            0 | 1 if depth > 0 => format!("({})", self.select(depth - 1)),
            2 if depth > 0 => format!("({}{})", self.select(depth - 1), self.top()),
            3 if depth > 0 => format!(
                "({} {} {})",
                self.select(0),
                self.pick(&["union all", "union all", "union", "except", "intersect"]),
                self.select(0)
            ),
            4..10 if self.has_cte => "c".to_owned(),
            _ => format!("t{}", self.random.random_range(0..TABLES)),
        };
        self.aliases += 1;
        (format!("{body} r{}", self.aliases), format!("r{}", self.aliases))
    }

    fn column(&mut self, scope: &[String]) -> String {
        format!("{}.{}", scope.choose(self.random).unwrap(), self.pick(&["id", "a", "b"]))
    }

    fn number(&mut self, scope: &[String]) -> String {
        match self.random.random_range(0..14) {
            0 => format!("{} + 1", self.column(scope)),
            1 => format!("coalesce({}, 2)", self.column(scope)),
            _ => self.column(scope),
        }
    }

    fn text(&mut self, scope: &[String]) -> String {
        format!("{}.s", scope.choose(self.random).unwrap())
    }

    fn equality(&mut self, scope: &[String], alias: &str) -> String {
        let own = [alias.to_owned()];
        match self.random.random_range(0..6) {
            0 => format!("{} = {}", self.text(scope), self.text(&own)),
            _ => format!("{} = {}", self.number(scope), self.number(&own)),
        }
    }

    fn comparison(&mut self, scope: &[String]) -> String {
        let (op, constant) = (self.pick(&["=", "<>", "<", "<=", ">", ">="]), self.random.random_range(0..8));
        match self.random.random_range(0..12) {
            0 => format!("{} is {}null", self.column(scope), self.pick(&["", "not "])),
            1 => format!("{} {op} '{}'", self.text(scope), self.pick(&WORDS).replace('\'', "''")),
            2 => format!("{} {}like '{}'", self.text(scope), self.pick(&["", "not "]), self.pick(&["a%", "%b", "_"])),
            3 => format!(
                "{} {}in ({})",
                self.column(scope),
                self.pick(&["", "not "]),
                (constant..constant + 4).join(", ")
            ),
            4 | 5 => format!("({} or {})", self.comparison(scope), self.comparison(scope)),
            6 | 7 => format!("{} {op} {}", self.number(scope), self.number(scope)),
            _ => format!("{} {op} {constant}", self.number(scope)),
        }
    }

    fn subquery(&mut self, scope: &[String], depth: usize) -> String {
        let shape = self.random.random_range(0..10);
        // DataFusion cannot decorrelate through every kind of relation.
        let (relation, alias) = self.relation(if shape < 3 { depth } else { 0 });
        let own = [alias.clone()];
        let (not, outer, inner) = (self.pick(&["", "not "]), self.column(scope), self.column(&own));
        let (tie, filter) = (self.equality(scope, &alias), self.comparison(&own));
        self.needs_postgres |= shape >= 8;
        match shape {
            0 | 1 => format!("{outer} {not}in (select {inner} from {relation} where {filter})"),
            2 => format!("{outer} <= (select max({inner}) from {relation} where {filter})"),
            3 | 4 => format!("{not}exists (select 1 from {relation} where {tie} and {filter})"),
            5 => format!("{not}exists (select 1 from {relation} where {tie} and {inner} <> {outer})"),
            6 => format!("({} or {not}exists (select 1 from {relation} where {tie}))", self.comparison(scope)),
            7 => format!(
                "{outer} >= (select {}({inner}) from {relation} where {alias}.a = {})",
                self.pick(&["min", "count"]),
                self.column(scope)
            ),
            8 => format!("{outer} {not}in (select {inner} from {relation} where {tie})"),
            _ => format!(
                "({} or {outer} {not}in (select {inner} from {relation} where {filter}))",
                self.comparison(scope)
            ),
        }
    }
}
