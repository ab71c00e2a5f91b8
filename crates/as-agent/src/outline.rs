//! Agents whose types are known only at run time, such as those written in another language.
//!
//! An [`Outline`] says as data what the attributes say in code, and one [`Proxy`] stands for all of its handlers. The
//! bindings then run exactly as typed ones do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use as_cap_aggregate::{Function, Settle, Settled};
use as_cap_vote::{Proposal, Tally};
use as_space::{Draft, Entry, EventKind, Template, Value, WorkOptions};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use serde::{Deserialize, Serialize};

use crate::binding::{Filter, Key, Options, Start};
use crate::handler::Run;
use crate::parts::{PartOptions, Shape};
use crate::run::{self, Gathered, Runner};
use crate::{Action, Agent, Call, Contribution, Error, Failure, Motion, Next, Part};

/// An agent without its handlers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Outline {
    /// Its name. Those of one name on several peers share their work.
    pub name: String,
    /// What its card says of it.
    pub description: String,
    /// The goals on its card.
    pub goals: Vec<String>,
    /// The space of the bindings that name none.
    pub space: Option<String>,
    /// The JSON Schema, as text, of each type that has one.
    pub schemas: BTreeMap<String, String>,
    /// What it does.
    pub bindings: Vec<BindingOutline>,
}

/// One binding. What means nothing to its kind is passed over.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BindingOutline {
    /// What starts it.
    pub kind: Kind,
    /// Its name, which no other binding of its agent has.
    pub name: String,
    /// What the agent's card says of it.
    pub description: String,
    /// The type of its cues, or of each of a join's parts.
    pub consumes: Vec<PartOutline>,
    /// The types that it may write. For a reduce, that is its accumulator's.
    pub produces: Vec<String>,
    /// The space that its cues are in.
    pub space: Option<String>,
    /// The space that its entries go to, if that is another.
    pub results: Option<String>,
    /// How long those last, if not seven days.
    pub result_lease: Option<Duration>,
    /// The space that its motions go to, if that is not where its entries do.
    pub vote: Option<String>,
    /// Its jobs, attempts, lease and the like.
    pub work: WorkOptions,
    /// The tags that its cues need, each `key=value` or `key`.
    pub tags: Vec<String>,
    /// The clauses that their fields must satisfy, such as `size>=3`.
    pub filters: Vec<String>,
    /// The top-level field that holds an entry's key.
    pub key: Option<String>,
    /// Or the tag that does.
    pub key_tag: Option<String>,
    /// Refuses to run unless the log decides its takes, which costs a commit for each claim, renewal and completion.
    pub ordered: bool,
    /// The name of an [`EventKind`], in lower case.
    pub on: Option<String>,
    /// How the names of its proposals or aggregates start.
    pub prefix: String,
    /// The answers to choose among. With none, they are `yes` and `no`.
    pub options: Vec<String>,
    /// How many voters decide.
    pub quorum: Option<u32>,
    /// Waits for the final decision, which costs a commit of the log.
    pub finally: bool,
    /// Also counts voters whose peers have gone.
    pub absent: bool,
    /// Has a join fire once for each key on this peer, rather than once in the whole group.
    pub local: bool,
    /// How long a join waits, once a key has its parts, for those that it can do without.
    pub settle: Duration,
    /// How to read the aggregates that this peer has not reported to, if not as averages.
    pub function: Option<Function>,
    /// How many steady rounds settle an estimate, if not 8.
    pub ticks: Option<u32>,
    /// How far a steady estimate may move in one, if not by a thousandth.
    pub tolerance: Option<f64>,
}

/// A type that a binding consumes. Only a join heeds more than its `schema`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PartOutline {
    /// The type's name.
    pub schema: String,
    /// The space that it is in, if that is not its binding's.
    pub space: Option<String>,
    /// The top-level field that holds its key.
    pub key: Option<String>,
    /// Or the tag that does.
    pub key_tag: Option<String>,
    /// The tags that it needs, each `key=value` or `key`.
    pub tags: Vec<String>,
    /// The clauses that its fields must satisfy.
    pub filters: Vec<String>,
    /// How many to wait for, if not one.
    pub at_least: Option<usize>,
    /// The field of an earlier part that says how many to wait for.
    pub counted_by: Option<String>,
}

/// A kind of binding, and the cue that its proxy is given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The task.
    #[default]
    Take,
    /// The entry.
    Notify,
    /// The entry. The first motion of the answer is put.
    Propose,
    /// The [`Proposal`].
    Ballot,
    /// The [`Tally`].
    OnDecision,
    /// For each part, an array of its entries, oldest first.
    Join,
    /// An array of the accumulator, or null, and the element.
    Reduce,
    /// The aggregate's `name`, `value` and `reports`.
    OnEstimate,
}

/// What stands for all of an outline's handlers.
pub trait Proxy: Send + Sync + 'static {
    /// The entries of this type that it can be given.
    fn template(&self, schema: &str) -> Template<Value>;

    /// Calls the handler of the binding at this place in the outline.
    fn call(&self, binding: usize, cue: Value, call: Call) -> BoxFuture<'static, Result<Answer, Failure>>;
}

/// What a handler has returned.
#[derive(Debug, Default)]
pub struct Answer {
    /// The entries to write.
    pub drafts: Vec<Draft>,
    /// The questions to put.
    pub motions: Vec<Motion>,
    /// The values for averages.
    pub contributions: Vec<Contribution>,
    /// A ballot's option, or a reduce's next accumulator.
    pub value: Option<Value>,
}

#[derive(Serialize)]
struct Estimate {
    name: String,
    value: f64,
    reports: usize,
}

/// The way to one binding's handler.
#[derive(Clone)]
struct Handler(Arc<dyn Proxy>, usize);

impl Outline {
    /// The agent whose handlers are `proxy`'s.
    pub fn into_agent(self, proxy: impl Proxy) -> Result<Agent, Error> {
        let (Self { name, description, goals, space, schemas, bindings }, proxy) = (self, Arc::new(proxy));
        let action = |(place, binding): (usize, BindingOutline)| {
            let what = format!("{name}.{}", binding.name);
            binding.action(&Handler(proxy.clone(), place)).map_err(|cause| Error::Unbound { what, cause: cause.into() })
        };
        let actions = bindings.into_iter().enumerate().map(action).collect::<Result<_, _>>()?;
        Ok(Agent { description, goals, space, schemas, actions, ..Agent::new(name) })
    }
}

impl BindingOutline {
    fn action(self, handler: &Handler) -> Result<Action, Error> {
        let mut consumes: Vec<_> = self.consumes.iter().map(|part| part.schema.clone()).collect();
        let (kind, produces, options) = (self.kind, self.produces.clone(), self.into_options()?);
        let shape = |schema: &String| Shape { schema: schema.clone(), template: handler.0.template(schema), least: 1 };
        let only = |types: &[String], role: &str| match types {
            [schema] => Ok(shape(schema)),
            _ => Err(Error::Lacking(format!("it {role} exactly one type"))),
        };
        let (kind, start) = match kind {
            Kind::Take => {
                let given = (handler.run(Ok, next), only(&consumes, "consumes")?);
                let take = |runner, (run, of): (_, Shape)| run::take(runner, run, of.schema, of.template);
                (options.take_kind(), start(given, take))
            }
            Kind::Notify => {
                let given = (handler.run(Ok, next), only(&consumes, "consumes")?.template);
                ("notify", start(given, |runner, (run, of)| run::notify(runner, run, of)))
            }
            Kind::Propose => {
                let run = handler.run(Ok, |answer| Ok(answer.motions.into_iter().next()));
                let given = (run, only(&consumes, "consumes")?.template);
                ("propose", start(given, |runner, (run, of)| run::propose(runner, run, of)))
            }
            Kind::Ballot => {
                consumes = vec![Proposal::SCHEMA.into()];
                let choice = |answer: Answer| answer.value.as_ref().map(Value::to::<String>).transpose();
                ("ballot", start(handler.run(|it: Proposal| Value::of(&it), choice), run::ballot))
            }
            Kind::OnDecision => ("on-decision", start(handler.run(|it: Tally| Value::of(&it), next), run::on_decision)),
            Kind::Join if consumes.is_empty() => return Err(Error::Lacking("it has no parts".into())),
            Kind::Join => {
                let given = (handler.run(Ok, next), consumes.iter().map(shape).collect::<Vec<_>>());
                ("join", start(given, |runner, (run, shapes)| run::join(runner, run, shapes, parts)))
            }
            Kind::Reduce => {
                let cue = |(so_far, element): (Option<Value>, Value)| {
                    Ok(Value::Array(vec![so_far.unwrap_or(Value::Null), element]))
                };
                let run = handler.run(cue, |answer| Ok((answer.value,)));
                let given = (run, only(&produces, "produces")?, only(&consumes, "consumes")?);
                ("reduce", start(given, |runner, (run, sum, element)| run::reduce(runner, run, sum, element)))
            }
            Kind::OnEstimate => {
                let cue = |Settled { name, estimate, .. }| {
                    Value::of(&Estimate { name, value: estimate.value, reports: estimate.reports })
                };
                ("on-estimate", start(handler.run(cue, next), run::on_estimate))
            }
        };
        Ok(Action { options, kind, consumes, produces, start })
    }

    fn into_options(self) -> Result<Options, Error> {
        let (parts, usual) = (self.consumes.into_iter().filter(|_| self.kind == Kind::Join), Settle::default());
        Ok(Options {
            name: self.name,
            description: self.description,
            space: self.space,
            results: self.results,
            result_lease: self.result_lease,
            uses: Vec::new(),
            work: self.work,
            filter: Filter { tags: self.tags, clauses: self.filters },
            key: key(self.key, self.key_tag),
            ordered: self.ordered,
            event: self.on.as_deref().map(event).transpose()?,
            prefix: self.prefix,
            vote: self.vote,
            choices: self.options,
            quorum: self.quorum,
            finally: self.finally,
            absent: self.absent,
            local: self.local,
            parts: parts.map(PartOutline::into_part).collect(),
            settle: self.settle,
            function: self.function,
            steady: Settle {
                ticks: self.ticks.unwrap_or(usual.ticks),
                tolerance: self.tolerance.unwrap_or(usual.tolerance),
            },
        })
    }
}

impl PartOutline {
    fn into_part(self) -> Part {
        let Self { schema, space, key: field, key_tag, tags, filters, at_least, counted_by } = self;
        let (key, filter) = (key(field, key_tag), Filter { tags, clauses: filters });
        Part(PartOptions { schema, space, key, filter, at_least, counted_by })
    }
}

impl Handler {
    /// A handler of the cues and results that a kind of binding has.
    fn run<C: 'static, Out: Send + 'static>(
        &self,
        show: fn(C) -> Result<Value, as_wire::Error>,
        read: fn(Answer) -> Result<Out, as_wire::Error>,
    ) -> Run<C, Out> {
        let Self(proxy, binding) = self.clone();
        Arc::new(move |cue, call| {
            let answer = show(cue).map(|cue| proxy.call(binding, cue, call));
            async move { read(answer?.await?).map_err(|error| Failure::Fatal(error.to_string())) }.boxed()
        })
    }
}

fn start<Given, Starting, Running>(given: Given, run: fn(Runner, Given) -> Starting) -> Start
where
    Given: Clone + Send + Sync + 'static,
    Starting: Future<Output = Result<Running, Error>> + Send + 'static,
    Running: Future<Output = Result<(), Error>> + Send + 'static,
{
    Arc::new(move |runner| run(runner, given.clone()).map_ok(FutureExt::boxed).boxed())
}

fn next(Answer { drafts, motions, contributions, .. }: Answer) -> Result<Next, as_wire::Error> {
    Ok(Next { drafts, motions, contributions })
}

fn parts(gathered: Gathered) -> Result<Value, Error> {
    let part = |mut found: Vec<as_space::Found<Value>>| {
        found.sort_by(|a, b| a.issued.cmp(&b.issued));
        Value::Array(found.into_iter().map(|found| found.entry).collect())
    };
    Ok(Value::Array(gathered.into_iter().map(part).collect()))
}

fn key(field: Option<String>, tag: Option<String>) -> Key {
    field.map(Key::Field).or(tag.map(Key::Tag)).unwrap_or_default()
}

fn event(name: &str) -> Result<EventKind, Error> {
    use EventKind::{Completed, Expired, Reappeared, Taken, Written};
    let is_named = |kind: &EventKind| Value::of(kind).is_ok_and(|text| text == Value::Text(name.into()));
    let unknown = || format!("`{name}` is no event; they are written, taken, completed, expired and reappeared");
    [Written, Taken, Completed, Expired, Reappeared].into_iter().find(is_named).ok_or_else(|| Error::Lacking(unknown()))
}
