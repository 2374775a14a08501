//! Decides on a GraphQL request by the fields that it selects, never by its names or aliases.
//!
//! A query can walk from one repository to all that the token can see. So every field with fields
//! of its own must be listed, and those that lead out of the repository give only a name.

use std::collections::{BTreeSet, HashSet};

use graphql_parser::query::{
    self as ast, Definition, OperationDefinition as Operation, Selection, parse_query,
};
use serde_json::{Map, Value, json};

use super::claim::Claim;

type SelectionSet<'a> = ast::SelectionSet<'a, String>;
type Field<'a> = ast::Field<'a, String>;

const MAX_QUERY: usize = 64 << 10;
const MAX_FRAGMENTS: usize = 32;
const MAX_CLAIMS: usize = 8;

/// Whatever type has one of these, it leads to something of the same repository.
const WITHIN: &str = "annotations authors autoMergeRequest baseRef checkRunCountsByState checkSuite \
    commentEdge comments commit commits contexts defaultBranchRef edges files issue issueOrPullRequest \
    issueTemplates issueType issues label labels latestOpinionatedReviews latestReviews mergeCommit \
    milestone milestones node nodes pageInfo potentialMergeCommit pullRequest pullRequestReview \
    pullRequestTemplates pullRequests reactionGroups replyTo reviewRequests reviewThreads reviews \
    statusCheckRollup statusContextCountsByState subIssuesSummary workflow workflowRun";
/// These lead to a person or a repository.
const TO_A_NAME: &str = "app assignedActors assignees author enabledBy headRepository \
    headRepositoryOwner mergedBy organization owner repository requestedReviewer resolvedBy user users";
const OF_A_NAME: &str = "databaseId id login name nameWithOwner slug totalCount url";
/// `gh` asks for these unbidden, and they can lead to other repositories or to settings. The forge is
/// told to skip them.
const SKIPPED: &str = "blockedBy blocking branchProtectionRule closedByPullRequestsReferences \
    closingIssuesReferences parent projectCards projectItems subIssues";
/// A repository has others, such as `tempCloneToken`.
const OF_THE_REPOSITORY: &str = "databaseId description hasIssuesEnabled hasWikiEnabled id isArchived \
    isFork isPrivate mergeCommitAllowed name nameWithOwner rebaseMergeAllowed squashMergeAllowed sshUrl \
    url viewerPermission";
/// Each with the fields that its input may have. The first names what it acts on.
const MUTATIONS: [(&str, &str); 5] = [
    ("addComment", "subjectId body"),
    ("convertPullRequestToDraft", "pullRequestId"),
    (
        "createPullRequest",
        "repositoryId headRefName baseRefName title body draft maintainerCanModify",
    ),
    ("markPullRequestReadyForReview", "pullRequestId"),
    ("updatePullRequest", "pullRequestId title body"),
];

fn is_in(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|it| it == name)
}

/// What a selection is made on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Query,
    Mutation,
    Repository,
    Within,
    Name,
    Schema,
}

pub struct Checked {
    /// Written anew from what was parsed, so that the forge cannot read it in another way.
    pub request: Value,
    pub claims: BTreeSet<Claim>,
}

/// `repository` is `OWNER/NAME`. An error says what the request does that is not allowed.
pub fn check(request: &Value, repository: &str) -> Result<Checked, String> {
    let query = request["query"].as_str().filter(|it| it.len() <= MAX_QUERY);
    let query = query.ok_or("it has no query of up to 64 KiB")?;
    // The library does not write every such string as it has read it.
    let is_odd = |c: char| c == '\\' || (c.is_control() && !"\t\r\n".contains(c));
    if query.contains(is_odd) || query.contains(r#"""""#) {
        return Err(
            "its query has an escape or a block string; pass such text as a variable".into(),
        );
    }
    let mut document = parse_query::<String>(query).map_err(|_| "its query is malformed")?;
    document.definitions.iter_mut().for_each(prepare);

    let (mut operations, mut fragments) = (Vec::new(), Vec::new());
    for definition in &document.definitions {
        match definition {
            Definition::Fragment(it) => fragments.push((&*it.name, &it.selection_set)),
            Definition::Operation(Operation::SelectionSet(it)) => {
                operations.push((Place::Query, it))
            }
            Definition::Operation(Operation::Query(it)) => {
                operations.push((Place::Query, &it.selection_set))
            }
            Definition::Operation(Operation::Mutation(it)) => {
                operations.push((Place::Mutation, &it.selection_set))
            }
            Definition::Operation(Operation::Subscription(_)) => return Err("it subscribes".into()),
        }
    }
    let ([(root, selections)], true) = (&operations[..], fragments.len() <= MAX_FRAGMENTS) else {
        return Err(format!(
            "it is not one operation with up to {MAX_FRAGMENTS} fragments"
        ));
    };
    let variables = request["variables"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    let mut walk = Walk {
        repository,
        variables: &variables,
        fragments: &fragments,
        seen: HashSet::new(),
        claims: BTreeSet::new(),
    };
    walk.check(*root, selections)?;
    if walk.claims.len() > MAX_CLAIMS {
        return Err(format!("it names more than {MAX_CLAIMS} things by id"));
    }
    Ok(Checked {
        claims: walk.claims,
        request: json!({ "query": document.to_string(), "variables": variables }),
    })
}

/// Has the [`SKIPPED`] fields skipped. An operation gets a name, as only then are its variables written.
fn prepare(definition: &mut Definition<'_, String>) {
    let (name, selections) = match definition {
        Definition::Fragment(it) => (None, &mut it.selection_set),
        Definition::Operation(Operation::SelectionSet(it)) => (None, it),
        Definition::Operation(Operation::Query(it)) => (Some(&mut it.name), &mut it.selection_set),
        Definition::Operation(Operation::Mutation(it)) => {
            (Some(&mut it.name), &mut it.selection_set)
        }
        Definition::Operation(Operation::Subscription(_)) => return,
    };
    if let Some(name) = name {
        name.get_or_insert("Request".into());
    }
    mark_skipped(selections);
}

fn mark_skipped(selections: &mut SelectionSet<'_>) {
    for selection in &mut selections.items {
        match selection {
            Selection::Field(field) if is_in(SKIPPED, &field.name) => {
                field.directives = vec![ast::Directive {
                    position: field.position,
                    name: "skip".into(),
                    arguments: vec![("if".into(), ast::Value::Boolean(true))],
                }];
            }
            Selection::Field(field) => mark_skipped(&mut field.selection_set),
            Selection::InlineFragment(it) => mark_skipped(&mut it.selection_set),
            Selection::FragmentSpread(_) => {}
        }
    }
}

struct Walk<'a, 'q> {
    repository: &'a str,
    variables: &'a Map<String, Value>,
    fragments: &'a [(&'a str, &'a SelectionSet<'q>)],
    /// The fragments that have been checked, each in a place. That ends circles and blow-ups.
    seen: HashSet<(usize, Place)>,
    claims: BTreeSet<Claim>,
}

impl<'a, 'q> Walk<'a, 'q> {
    fn check(&mut self, place: Place, selections: &'a SelectionSet<'q>) -> Result<(), String> {
        let mut pending = vec![(place, selections)];
        while let Some((place, selections)) = pending.pop() {
            for selection in &selections.items {
                match selection {
                    Selection::Field(field) if is_in(SKIPPED, &field.name) => {}
                    Selection::Field(field) => {
                        pending.push((self.beyond(place, field)?, &field.selection_set))
                    }
                    Selection::InlineFragment(it) => pending.push((place, &it.selection_set)),
                    Selection::FragmentSpread(spread) => {
                        for (index, (name, selections)) in self.fragments.iter().enumerate() {
                            if *name == spread.fragment_name && self.seen.insert((index, place)) {
                                pending.push((place, selections));
                            }
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Where `field` leads from `place`, if it may be selected there.
    fn beyond(&mut self, place: Place, field: &Field<'q>) -> Result<Place, String> {
        let name = field.name.as_str();
        let is_leaf = field.selection_set.items.is_empty();
        let beyond = match place {
            _ if name == "__typename" && is_leaf => Some(place),
            Place::Query => return self.beyond_query(field),
            Place::Mutation => return self.beyond_mutation(field),
            Place::Schema => Some(place),
            Place::Name => {
                (is_in(OF_A_NAME, name) || is_in("nodes organization owner", name)).then_some(place)
            }
            Place::Repository if is_leaf => is_in(OF_THE_REPOSITORY, name).then_some(place),
            Place::Within if is_leaf => Some(place),
            _ if is_in(TO_A_NAME, name) => Some(Place::Name),
            _ => is_in(WITHIN, name).then_some(Place::Within),
        };
        beyond.ok_or_else(|| format!("it selects `{name:.60}`"))
    }

    fn beyond_query(&mut self, field: &Field<'q>) -> Result<Place, String> {
        let arguments = self.arguments(field)?;
        let text = |name: &str| arguments[name].as_str().unwrap_or_default();
        match field.name.as_str() {
            "__type" => Ok(Place::Schema),
            "viewer" => Ok(Place::Name),
            "repository" => match format!("{}/{}", text("owner"), text("name")) {
                asked if asked.eq_ignore_ascii_case(self.repository) => Ok(Place::Repository),
                asked => Err(format!("it is about the repository {asked:.100}")),
            },
            "node" => {
                self.claims.insert(Claim::Item(text("id").into()));
                Ok(Place::Within)
            }
            "search"
                if text("type").starts_with("ISSUE")
                    && stays_in(text("query"), self.repository) =>
            {
                Ok(Place::Within)
            }
            "search" => Err(
                "its search could leave the repository; leave out OR, NOT and other repo: words"
                    .into(),
            ),
            name => Err(format!("it selects `{name:.60}`")),
        }
    }

    fn beyond_mutation(&mut self, field: &Field<'q>) -> Result<Place, String> {
        let name = field.name.as_str();
        let listed = MUTATIONS.into_iter().find(|it| it.0 == name);
        let (_, fields) = listed.ok_or_else(|| format!("it is the mutation `{name:.60}`"))?;
        let input = &self.arguments(field)?["input"];
        let mut given = input.as_object().ok_or("its mutation has no input")?.keys();
        if let Some(other) = given.find(|it| !is_in(fields, it) && *it != "clientMutationId") {
            return Err(format!("it sets `{other:.60}`"));
        }
        let text = |name: &str| input[name].as_str().unwrap_or_default().to_owned();
        let subject = text(fields.split(' ').next().unwrap_or_default());
        match name {
            "createPullRequest" => {
                self.claims.extend([
                    Claim::Repository(subject),
                    Claim::OwnBranch(text("headRefName")),
                ]);
            }
            _ => drop(self.claims.insert(Claim::OwnPull(subject))),
        }
        Ok(Place::Within)
    }

    fn arguments(&self, field: &Field<'q>) -> Result<Value, String> {
        let all = Map::from_iter(
            field
                .arguments
                .iter()
                .map(|(name, it)| (name.clone(), self.value(it))),
        );
        match all.len() == field.arguments.len() {
            true => Ok(all.into()),
            false => Err("it repeats an argument".into()),
        }
    }

    /// As far as any rule reads it. A variable that is left to its default is `null`, which fits none.
    fn value(&self, value: &ast::Value<'q, String>) -> Value {
        match value {
            ast::Value::Variable(name) => self.variables.get(name).cloned().unwrap_or_default(),
            ast::Value::String(text) | ast::Value::Enum(text) => text.clone().into(),
            ast::Value::Object(fields) => Value::from_iter(
                fields
                    .iter()
                    .map(|(name, it)| (name.clone(), self.value(it))),
            ),
            _ => Value::Null,
        }
    }
}

/// Whether a search is narrowed to `repository`, and nothing in it widens that again.
fn stays_in(search: &str, repository: &str) -> bool {
    let parts = Vec::from_iter(search.split('"'));
    let unquoted = Vec::from_iter(parts.iter().copied().step_by(2)).join("_");
    let own = format!("repo:{repository}").to_lowercase();
    let widens = |word: &str| {
        let lower = word.to_lowercase();
        let names_a_scope = ["repo:", "org:", "user:", "owner:"]
            .iter()
            .any(|it| lower.contains(it));
        matches!(word, "OR" | "NOT" | "-") || (names_a_scope && lower != own)
    };
    parts.len() % 2 == 1
        && !search.contains(['\\', '\'', '\u{201c}', '\u{201d}'])
        && unquoted.split(' ').any(|it| it.to_lowercase() == own)
        && !unquoted
            .split(|c: char| c.is_whitespace() || "()".contains(c))
            .any(widens)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: &str = r#"repository(owner: "team", name: "app")"#;

    fn checked(query: &str, variables: Value) -> Result<Checked, String> {
        check(
            &json!({ "query": query.replace("OWN", OWN), "variables": variables }),
            "team/app",
        )
    }

    #[test]
    fn no_query_walks_out_of_the_repository_whatever_it_calls_things() {
        for query in [
            r#"query IssueList { repository(owner: "team", name: "other") { name } }"#,
            r#"{ repository(owner: "team", name: "other", name: "app") { name } }"#,
            r#"query($n: String = "other") { repository(owner: "team", name: $n) { name } }"#,
            "{ OWN { name: tempCloneToken } }",
            "{ OWN { issues: owner { repositories { nodes { name } } } } }",
            "{ OWN { owner { ... on User { pullRequests { nodes { title } } } } } }",
            "{ OWN { issue(number: 1) { repository { tempCloneToken } } } }",
            "{ OWN { issue(number: 1) { author { ...f } ...f } } } fragment f on X { comments { totalCount } }",
            "{ OWN { ...f } } fragment f on X { id } fragment f on X { deployKeys { totalCount } }",
            "{ OWN { issue(number: 1) { timelineItems { totalCount } } } }",
            "{ viewer { repositories { totalCount } } }",
            "{ viewer { email } }",
            r#"{ nodes(ids: ["a"]) { id } }"#,
            "query A { OWN { id } } query B { viewer { login } }",
            "{ ...f } fragment f on Query { ...f organization { id } }",
            r#"{ search(type: REPOSITORY, query: "repo:team/app") { nodes { tempCloneToken } } }"#,
            r#"{ repository(owner: "team", name: "\u0061pp") { name } }"#,
        ] {
            assert!(checked(query, json!({})).is_err(), "{query}");
        }
        assert!(checked(&"{a".repeat(30_000), json!({})).is_err());
    }

    #[test]
    fn a_search_must_stay_in_the_repository() {
        assert!(stays_in(
            r#"( not found ) label:"a b" repo:Team/App state:open"#,
            "team/app"
        ));
        for search in [
            "secret",
            "repo:team/app repo:team/other",
            "repo:team/app org:team",
            "repo:team/app OR secret",
            "(a)OR(b) repo:team/app",
            "-repo:team/app",
            "-( repo:team/app )",
            r#"" repo:team/app ""#,
            r#"repo:team/app repo:"team/other""#,
        ] {
            assert!(!stays_in(search, "team/app"), "{search}");
        }
    }

    #[test]
    fn only_the_listed_mutations_pass_each_with_its_claim() {
        let mutation = |name: &str, input: Value| {
            let query = format!(
                "mutation CommentCreate($i: I!) {{ addComment: {name}(input: $i) {{ __typename }} }}"
            );
            checked(&query, json!({ "i": input })).map(|it| Vec::from_iter(it.claims))
        };
        let moving = "mergePullRequest enablePullRequestAutoMerge enqueuePullRequest createRef updateRef \
            updateRefs deleteRef mergeBranch createCommitOnBranch updatePullRequestBranch \
            createLinkedBranch revertPullRequest addPullRequestReview updateRepository";
        for name in moving.split_whitespace() {
            assert!(
                mutation(name, json!({ "pullRequestId": "a" })).is_err(),
                "{name}"
            );
        }
        assert!(
            mutation(
                "updatePullRequest",
                json!({ "pullRequestId": "a", "baseRefName": "b" })
            )
            .is_err()
        );
        assert!(mutation("createPullRequest", json!({ "headRepositoryId": "a" })).is_err());
        assert_eq!(
            mutation(
                "createPullRequest",
                json!({ "repositoryId": "a", "headRefName": "b" })
            ),
            Ok(vec![
                Claim::Repository("a".into()),
                Claim::OwnBranch("b".into())
            ])
        );
    }

    #[test]
    fn a_link_to_another_repository_is_skipped_by_the_forge() {
        let query =
            "query($n: Int) { OWN { issue(number: $n) { parent @skip(if: false) { body } } } }";
        let sent = checked(query, json!({})).unwrap().request["query"].to_string();
        assert!(
            sent.contains("parent @skip(if: true)") && sent.contains("($n: Int)"),
            "{sent}"
        );
    }
}
