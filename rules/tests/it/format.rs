use tukwila_rules::format;

#[test]
fn layout() {
    let text = r#"

# A heading.


# About the rule.
RULE Closed PRIORITY -3 WHEN Timeout( Source Race,1_500ms )OR error(source Race) # either
IF card(Race)*-2!=( 1-3 )and NOT(state(Race)==RUNNING)
   # why
then retry(Race),warn("a  # b");when closed(a)then replan ; # short
when closed(a) if card(a) > 100_000_000 * est_card(a) and card(a) > 100_000_000 * est_card(b) or card(a) > 100_000_000 * est_card(c)
then warn("a long message that goes on and on and on, and on and on and on"), fail("and another that is just as long")


# The end.  "#;
    insta::assert_snapshot!(format("", text).unwrap());
}

#[test]
fn line_ends_stay_and_a_bad_file_is_refused() {
    assert_eq!(
        format("", "\u{feff}# a\r\nwhen closed(a)\r\nthen replan").unwrap(),
        "# a\r\nwhen closed(a) then replan\r\n"
    );
    assert_eq!(format("", "").unwrap(), "");
    assert!(format("", "when closed(a) then").is_err());
}
