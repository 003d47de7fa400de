//! Every kind of result.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Comparison, CurveLevels, KernelOccupancy, Run};
use crate::gpu::Query;
use crate::job::Ranking;
use crate::probe::Map;
use crate::profile::Profile;

/// The result of a command. In JSON, `kind` names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is the command of that name")]
pub enum Report {
    Probe(Map),
    Query(Query),
    Levels(CurveLevels),
    Occupancy(KernelOccupancy),
    Run(Run),
    Profile(Profile),
    Compare(Comparison),
    Tune(Ranking),
}
