//! libpq's password file: a line of `host:port:database:user:password` for each login.

use std::path::Path;

/// The password of the first line that matches the host, port, database and user.
pub fn password(file: &Path, login: [&str; 4]) -> Option<String> {
    // As in libpq, a file that others can read is not used.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&file.metadata().ok()?) & 0o077 != 0 {
        return None;
    }
    find(&crate::catalog::read_text(file).ok()?, login)
}

fn find(text: &str, login: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut rest = line;
        for wanted in login {
            let (any, (given, after)) = (rest.starts_with("*:"), field(rest));
            rest = after.filter(|_| any || given == wanted)?;
        }
        Some(field(rest).0)
    })
}

/// The text up to the first colon that no backslash escapes, and what follows that colon.
fn field(text: &str) -> (String, Option<&str>) {
    let (mut field, mut chars) = (String::new(), text.chars());
    while let Some(char) = chars.next() {
        match char {
            ':' => return (field, Some(chars.as_str())),
            '\\' => field.push(chars.next().unwrap_or(char)),
            _ => field.push(char),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_line_that_matches_counts() {
        let text = "#*:*:*:*:no\r\n\\:\\:1:*:*:app:a\\:b\\\\:no\r\n\\*:*:*:*:star\ndb:5432:sales\n*:5432:*:app:any\n";
        let find = |host, port| super::find(text, [host, port, "sales", "app"]);
        assert_eq!(find("::1", "5432").unwrap(), r"a:b\");
        assert_eq!(find("db", "5432").unwrap(), "any");
        assert_eq!(find("db", "6432"), None);
    }
}
