//! Rows that a transaction has yet to write. Each statement costs a trip to Postgres, so the rows wait for the commit, or
//! for a query that may read them, and then all go in one statement. SQLite runs in this process, and writes each at once.

use std::collections::HashSet;

use super::value::Arg;

/// With more than this waiting, the rows are sent.
const MOST_BYTES: usize = 1 << 20;
/// Where a statement's `FROM` would stand.
const FOR_EACH_ROW: &str = "{for each row}";

/// A statement whose answer nobody needs. The workspace's lock, or the order of jobs, must keep it from deadlocks.
pub(in crate::store) struct RowWrite {
    /// The only one that it writes. It reads no other.
    pub table: &'static str,
    /// For one row, with `{for each row}` in it.
    pub sql: &'static str,
    /// `$1` names a row that may be written again. One statement cannot write a row twice.
    pub is_keyed: bool,
}

#[derive(Default)]
pub(super) struct WaitingRows {
    writes: Vec<(&'static RowWrite, Vec<Values>)>,
    keys: HashSet<(&'static str, Arg<'static>)>,
    bytes: usize,
}

/// One column of all the rows of a statement.
pub(super) enum Values {
    Int(Vec<i64>),
    Text(Vec<Option<String>>),
    Bytes(Vec<Vec<u8>>),
}

impl RowWrite {
    pub(super) fn for_one_row(&self) -> String {
        self.sql.replace(FOR_EACH_ROW, "")
    }
}

impl WaitingRows {
    /// Whether `sql` could tell that the rows are not written yet. Any write could, since a delete may cascade.
    pub fn must_go_before(&self, sql: &str) -> bool {
        self.writes.iter().any(|(write, _)| !sql.starts_with("SELECT") || sql.contains(write.table))
    }

    /// A `SELECT` with so many parameters, made to write the rows too, and the values of its further parameters.
    pub fn join(self, select: &str, parameters: usize) -> (String, Vec<Values>) {
        let mut statements = Vec::new();
        let mut all = Vec::new();
        for (number, (write, columns)) in self.writes.into_iter().enumerate() {
            // A subquery hides an array's length, or Postgres would plan the statement anew each time.
            let array = |(place, values): (usize, &Values)| format!("(SELECT ${place}::{}[])", values.type_name());
            let arrays = Vec::from_iter((parameters + all.len() + 1..).zip(&columns).map(array)).join(", ");
            let names = Vec::from_iter((1..=columns.len()).map(|column| format!("c{column}"))).join(", ");
            let from = format!("FROM unnest({arrays}) AS given ({names})");
            let sql = write.sql.replace('$', "given.c").replace(FOR_EACH_ROW, &from);
            statements.push(format!("write{number} AS ({sql})"));
            all.extend(columns);
        }
        let with = if statements.is_empty() { String::new() } else { format!("WITH {} ", statements.join(", ")) };
        (with + select, all)
    }

    pub fn has_room_for(&self, write: &RowWrite, row: &[Arg<'_>]) -> bool {
        self.bytes < MOST_BYTES && !(write.is_keyed && self.keys.contains(&(write.table, row[0].to_owned())))
    }

    pub fn add(&mut self, write: &'static RowWrite, row: &[Arg<'_>]) {
        if write.is_keyed {
            self.keys.insert((write.table, row[0].to_owned()));
        }
        self.bytes += row.iter().map(Arg::size).sum::<usize>();
        // In one order, so that fewer statements have to be prepared.
        let place = self.writes.binary_search_by_key(&write.sql, |(known, _)| known.sql).unwrap_or_else(|place| {
            self.writes.insert(place, (write, row.iter().map(Values::none_like).collect()));
            place
        });
        for (values, value) in self.writes[place].1.iter_mut().zip(row) {
            values.push(value);
        }
    }
}

impl Values {
    fn none_like(value: &Arg<'_>) -> Self {
        match value {
            Arg::Int(_) => Self::Int(Vec::new()),
            Arg::Text(_) => Self::Text(Vec::new()),
            Arg::Bytes(_) => Self::Bytes(Vec::new()),
        }
    }

    fn push(&mut self, value: &Arg<'_>) {
        match (self, value) {
            (Self::Int(all), Arg::Int(number)) => all.push(*number),
            (Self::Text(all), Arg::Text(text)) => all.push(text.as_deref().map(str::to_owned)),
            (Self::Bytes(all), Arg::Bytes(bytes)) => all.push(bytes.to_vec()),
            _ => unreachable!("a statement's parameter has one type"),
        }
    }

    fn type_name(&self) -> &'static str {
        match self {
            Self::Int(_) => "BIGINT",
            Self::Text(_) => "TEXT",
            Self::Bytes(_) => "BYTEA",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pet(name: &str, age: i64) -> [Arg<'_>; 2] {
        [name.into(), age.into()]
    }

    const PUT: RowWrite =
        RowWrite { table: "pets", sql: "UPDATE pets SET age = $2 {for each row} WHERE name = $1", is_keyed: true };
    const DELETE: RowWrite =
        RowWrite { table: "pets", sql: "DELETE FROM pets WHERE name IN (SELECT $1 {for each row})", is_keyed: true };

    #[test]
    fn rows_wait_only_while_nothing_could_tell() {
        let mut waiting = WaitingRows::default();
        assert!(!waiting.must_go_before("DELETE FROM owners"));
        waiting.add(&PUT, &pet("rex", 3));
        assert!(!waiting.must_go_before("SELECT name FROM owners"));
        assert!(waiting.must_go_before("SELECT age FROM pets") && waiting.must_go_before("DELETE FROM owners"));
        assert!(waiting.has_room_for(&PUT, &pet("tom", 1)));
        assert!(!waiting.has_room_for(&PUT, &pet("rex", 4)) && !waiting.has_room_for(&DELETE, &["rex".into()]));
        waiting.add(&DELETE, &[vec![0; MOST_BYTES].into()]);
        assert!(!waiting.has_room_for(&PUT, &pet("tom", 1)));
    }

    #[test]
    fn the_statement_is_the_same_for_any_number_and_order_of_rows() {
        let mut few = WaitingRows::default();
        few.add(&PUT, &pet("rex", 3));
        few.add(&DELETE, &["tom".into()]);
        let mut more = WaitingRows::default();
        more.add(&DELETE, &["tom".into()]);
        more.add(&PUT, &pet("rex", 3));
        more.add(&PUT, &pet("kit", 1));
        let (sql, values) = more.join("SELECT $1", 1);
        assert_eq!(sql, few.join("SELECT $1", 1).0);
        assert!(sql.contains("SET age = given.c2 FROM unnest((SELECT $3::TEXT[]), (SELECT $4::BIGINT[]))"), "{sql}");
        assert!(matches!(&values[..], [Values::Text(_), Values::Text(_), Values::Int(ages)] if *ages == [3, 1]));
    }
}
