//! Which thread runs on which CPU.

use std::io;

use core_affinity::CoreId;
use rustix::thread::{CpuSet, sched_setaffinity};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cores {
    /// One worker for each entry. A CPU may be repeated.
    pub workers: Vec<usize>,
    pub backend: usize,
    /// The CPUs that neither a worker nor the backend uses.
    spare: Vec<usize>,
}

/// The CPUs for the helper threads, which are all threads other than the workers and the backend.
#[derive(Debug, Clone, Copy)]
pub struct Helpers {
    cpus: CpuSet,
    share_with_backend: bool,
}

/// A helper's nice value, which applies only when it shares the backend's CPU.
#[derive(Debug, Clone, Copy)]
pub enum Priority {
    /// For a thread that visitors wait for, or whose queue overflows if it falls behind.
    Normal = 2,
    Low = 10,
}

impl Helpers {
    /// Restricts the calling thread, and the threads that it starts afterwards, to the helpers'
    /// CPUs.
    pub fn set_affinity(self) {
        // A CPU that is not available is reported by the thread that is pinned to it.
        _ = sched_setaffinity(None, &self.cpus);
    }

    /// Like [`set_affinity`](Self::set_affinity), but also lowers the thread's priority if it shares the
    /// backend's CPU. The priority is inherited and cannot be raised again, so a thread that starts
    /// workers must not call this.
    pub fn enter(self, priority: Priority) {
        self.set_affinity();
        if self.share_with_backend {
            _ = rustix::process::nice(priority as i32);
        }
    }
}

impl Cores {
    pub fn has_workers_on_one_cpu(&self) -> bool {
        self.workers.iter().enumerate().any(|(index, cpu)| self.workers[..index].contains(cpu))
    }

    /// Assigns CPUs to the workers and the backend. Any that the operator did not specify are
    /// chosen from those that this process may use.
    pub fn plan(workers: Option<Vec<usize>>, backend: Option<usize>) -> io::Result<Self> {
        let allowed = core_affinity::get_core_ids().ok_or_else(io::Error::last_os_error)?;
        let allowed: Vec<_> = allowed.iter().map(|core| core.id).collect();
        Ok(Self::among(&allowed, workers, backend))
    }

    fn among(allowed: &[usize], workers: Option<Vec<usize>>, backend: Option<usize>) -> Self {
        // The backend gets the lowest free CPU. That one tends to run the host's housekeeping,
        // which disturbs the backend less than it would a worker.
        let is_spare = |cpu: &&usize| workers.as_ref().is_none_or(|workers| !workers.contains(cpu));
        let spare = allowed.iter().find(is_spare).or(allowed.first()).copied();
        let backend = backend.or(spare).unwrap_or(0);
        let mut workers = workers
            .unwrap_or_else(|| allowed.iter().copied().filter(|&cpu| cpu != backend).collect());
        if workers.is_empty() {
            workers.push(backend);
        }
        let spare = allowed
            .iter()
            .copied()
            .filter(|cpu| *cpu != backend && !workers.contains(cpu))
            .collect();
        Self { workers, backend, spare }
    }

    /// Helpers run on the spare CPUs if there are any, and otherwise on the backend's.
    pub fn helpers(&self) -> Helpers {
        let (mut cpus, share_with_backend) = (CpuSet::new(), self.spare.is_empty());
        self.spare
            .iter()
            .chain(share_with_backend.then_some(&self.backend))
            .for_each(|&cpu| cpus.set(cpu));
        Helpers { cpus, share_with_backend }
    }

    /// The CPUs for one of several threads that each work for some `workers`. Those after the first would
    /// crowd the helpers' CPUs if there are not enough, so they then run on those of their workers.
    pub fn helpers_for_share(&self, index: usize, workers: &[usize]) -> Helpers {
        if index < self.spare.len().max(1) {
            return self.helpers();
        }
        let mut cpus = CpuSet::new();
        for &cpu in workers {
            cpus.set(cpu);
        }
        Helpers { cpus, share_with_backend: false }
    }

    /// Reads a list such as `1-3,8`.
    pub fn parse_list(text: &str) -> Result<Vec<usize>, String> {
        let mut cpus = Vec::new();
        for item in text.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            match (Self::parse_cpu(first)?, Self::parse_cpu(last)?) {
                (first, last) if first <= last => cpus.extend(first..=last),
                _ => return Err(format!("the range {item:?} runs backwards")),
            }
        }
        Ok(cpus)
    }

    pub fn parse_cpu(text: &str) -> Result<usize, String> {
        let cpu = text.trim().parse().ok().filter(|&cpu| cpu < CpuSet::MAX_CPU);
        cpu.ok_or_else(|| format!("{text:?} is not a CPU number"))
    }
}

/// Pins the calling thread, and the threads that it starts afterwards.
pub fn pin(cpu: usize) -> anyhow::Result<()> {
    anyhow::ensure!(
        core_affinity::set_for_current(CoreId { id: cpu }),
        "CPU {cpu} is not available to this process"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backend_gets_a_cpu_of_its_own_when_there_is_one() {
        let plan = |workers: &[usize], backend| Cores {
            workers: workers.to_vec(),
            backend,
            spare: Vec::new(),
        };
        assert_eq!(Cores::among(&[2, 3, 4], None, None), plan(&[3, 4], 2));
        assert_eq!(Cores::among(&[2, 3, 4], None, Some(4)), plan(&[2, 3], 4));
        assert_eq!(
            Cores::among(&[2, 3, 4], Some(vec![2, 2]), None),
            Cores { spare: vec![4], ..plan(&[2, 2], 3) }
        );
        assert_eq!(Cores::among(&[5], None, None), plan(&[5], 5));
    }

    #[test]
    fn cpu_lists() {
        assert_eq!(Cores::parse_list("1-3,0,0"), Ok(vec![1, 2, 3, 0, 0]));
        assert!(["", "3-1", "a", "0-99999999"].iter().all(|text| Cores::parse_list(text).is_err()));
    }
}
