//! The attribute by which a black-box test says which engine it runs on.

use proc_macro::{TokenStream, TokenTree};

/// Every mark. `scripts/lib/marks.sh` says which run takes which.
const MARKS: &[&str] = &[
    "no_engine",
    "docker",
    "docker, gvisor",
    "docker, history",
    "docker, projects",
    "docker, xfs",
    "any_engine",
    "any_engine, own_node",
    "kubernetes",
    "kubernetes, own_node",
    "deployment",
    "deployment, own_node",
];

/// Declares a test and what it runs on, in place of the standard `#[test]`.
///
/// | Mark | The test |
/// |---|---|
/// | `no_engine` | needs neither Docker nor a cluster |
/// | `docker` | needs Docker |
/// | `any_engine` | runs once with sandboxes on Docker, and once on Kubernetes |
/// | `kubernetes` | needs a cluster |
/// | `deployment` | needs a cluster, and may disturb it or the gateway that is deployed there |
///
/// After `docker`, `history` says that the test builds an earlier commit, which a shallow clone lacks,
/// `projects` that it needs the large images in `tests/projects/images`, and `gvisor` or `xfs` such an
/// engine of `tests/engines`.
/// After the last three, `own_node` says that the test changes the node or makes objects outside the
/// run's namespace, so that it is left out on a cluster that somebody else owns.
///
/// The mark becomes the last part of the name that the test runner lists: `#[test(docker)] fn claim`
/// is `claim::docker`. A test without a valid mark is `claim::unmarked`, and fails.
#[proc_macro_attribute]
pub fn test(mark: TokenStream, mut function: TokenStream) -> TokenStream {
    let name = name_of(&function).expect("only a function can be a test");
    let mark = mark.to_string();
    let test = if MARKS.contains(&mark.as_str()) {
        format!("fn {}() {{ super::{name}() }}", mark.replace(", ", "_"))
    } else {
        let advice = format!(
            "write #[test(MARK)], where MARK is one of: {}",
            MARKS.join(" | ")
        );
        format!("fn unmarked() {{ let _ = super::{name}; panic!({advice:?}) }}")
    };
    let module = format!("mod {name} {{ #[::core::prelude::v1::test] {test} }}");
    function.extend(module.parse::<TokenStream>());
    function
}

fn name_of(function: &TokenStream) -> Option<TokenTree> {
    let is_fn =
        |token: &TokenTree| matches!(token, TokenTree::Ident(word) if word.to_string() == "fn");
    let tokens = function.clone().into_iter();
    tokens.skip_while(|token| !is_fn(token)).nth(1)
}
