//! A cell as any member of its fleet sees it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use as_govern::{Records, check_name};
use as_ops::Ops;
use as_space::Space;

use crate::Error;
use crate::settings::LONGEST_KEEP;

/// What precedes a replica's id in its record of the workspaces that it hosts.
pub(crate) const RESIDENTS: &str = "residents/";

/// One deployment of the gateway on a fleet. Clones share it.
#[derive(Clone)]
pub struct Cell {
    pub(crate) name: Arc<str>,
    pub(crate) ops: Ops,
    pub(crate) records: Records,
    /// The lease of the turns and errands that this peer writes.
    pub(crate) lease: Duration,
}

impl Cell {
    /// Opens the cell called `name`, once this peer has caught up with the members in reach.
    pub async fn open(ops: &Ops, name: &str) -> Result<Self, Error> {
        check_name("a cell", name)?;
        let records = Records::open(ops.group(), ops.space(&format!("a2a.{name}"))?.batched()).await?;
        records.refresh().await?;
        Ok(Self { name: name.into(), ops: ops.clone(), records, lease: LONGEST_KEEP })
    }

    /// What its replicas share: keys, skills, registrations, and their ledgers' heads and sums.
    pub fn records(&self) -> &Records {
        &self.records
    }

    /// The space that holds a workspace's tasks. It is no structure of the data surface, whose names have no dot.
    pub fn space(&self, workspace: &str) -> Result<Space, Error> {
        check_name("a workspace", workspace)?;
        Ok(self.ops.space(&format!("{workspace}/a2a.{}", self.name))?.batched())
    }

    /// Fails if the cell's replicas have said which workspaces they host, and this is not one.
    pub(crate) fn check_resident(&self, workspace: &str) -> Result<(), Error> {
        let hosted: BTreeSet<_> = self.records.list::<Vec<String>>(RESIDENTS).into_iter().flat_map(|it| it.1).collect();
        if hosted.is_empty() || hosted.contains(workspace) {
            return Ok(());
        }
        let (cell, hosted) = (&self.name, Vec::from_iter(hosted).join(", "));
        Err(Error::Invalid(format!("workspace {workspace:?} is not resident on cell {cell:?}, which hosts {hosted}")))
    }
}
