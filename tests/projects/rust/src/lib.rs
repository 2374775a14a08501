#[test]
fn a_name_is_greeted() {
    assert_eq!(greet::greet("reader"), "Hello, reader");
}
