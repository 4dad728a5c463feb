use std::io;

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

    pub(super) fn block_on<T>(self, task: impl Future<Output = T>) -> io::Result<T> {
        Ok(match self {
            Self::IoUring => {
                RuntimeBuilder::<IoUringDriver>::new().enable_timer().build()?.block_on(task)
            }
            Self::Epoll => {
                RuntimeBuilder::<LegacyDriver>::new().enable_timer().build()?.block_on(task)
            }
        })
    }
}
