//! Certificate compression (RFC 8879).

use rustls::{
    CertificateCompressionAlgorithm,
    compress::{
        BROTLI_COMPRESSOR, CertCompressor, CompressionFailed, CompressionLevel, ZLIB_COMPRESSOR,
    },
};

/// Chrome knows only the first, and Safari only the second.
pub const COMPRESSORS: [&dyn CertCompressor; 2] =
    [&Quick(BROTLI_COMPRESSOR), &Quick(ZLIB_COMPRESSOR)];

/// rustls asks for the best compression, since it caches the result. But that takes milliseconds on
/// a worker, and a server with many certificates often misses the cache.
#[derive(Debug)]
struct Quick(&'static dyn CertCompressor);

impl CertCompressor for Quick {
    fn compress(&self, input: Vec<u8>, _: CompressionLevel) -> Result<Vec<u8>, CompressionFailed> {
        self.0.compress(input, CompressionLevel::Interactive)
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        self.0.algorithm()
    }
}
