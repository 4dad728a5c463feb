use std::io;

use io_uring::IoUring;
use monoio::{IoUringDriver, LegacyDriver, RuntimeBuilder};

/// How a worker waits for its sockets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Driver {
    #[value(name = "io_uring", alias = "io-uring")]
    IoUring,
    Epoll,
}

impl Driver {
    /// io_uring, unless the kernel lacks it or a sandbox blocks it.
    pub fn best() -> Self {
        if monoio::utils::detect_uring() { Self::IoUring } else { Self::Epoll }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::IoUring => "io_uring",
            Self::Epoll => "epoll",
        }
    }

    pub fn block_on<T>(self, task: impl Future<Output = T>) -> io::Result<T> {
        Ok(match self {
            Self::IoUring => {
                let build = |ring| {
                    RuntimeBuilder::<IoUringDriver>::new()
                        .uring_builder(ring)
                        .enable_timer()
                        .build()
                };
                // With these flags, completions wait for the next system call instead of
                // interrupting the worker in mid-batch. Kernels before 6.0 reject the flags.
                let mut cooperative = IoUring::builder();
                cooperative.setup_coop_taskrun().setup_single_issuer();
                build(cooperative).or_else(|_| build(IoUring::builder()))?.block_on(task)
            }
            Self::Epoll => {
                RuntimeBuilder::<LegacyDriver>::new().enable_timer().build()?.block_on(task)
            }
        })
    }
}
