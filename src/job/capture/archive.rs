//! A capture file is a zip of a manifest, shaders and chunks of data. Shaders and chunks are named by their hashes.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Read, Write};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::manifest::{CHUNK_BYTES, Data, FORMAT, Kernel, Language, Manifest};
use crate::gpu::host::zeroed_vec;
use crate::hardware::Bytes;

const MANIFEST: &str = "manifest.json";
/// About 300,000 dispatches.
const MAX_MANIFEST_BYTES: u64 = 256 << 20;
/// Twice the longest source that is parsed, as SPIR-V is larger.
const MAX_SHADER_BYTES: u64 = 32 << 20;
/// Of SHA-256.
const HASH_BYTES: usize = 16;
/// The fastest level that fits its codes to the data, which floats need to shrink at all.
const DEFLATE_LEVEL: i64 = 2;

fn hash(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..HASH_BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn shader_path(hash: &str, language: Language) -> String {
    format!("shaders/{hash}.{}", if language == Language::Wgsl { "wgsl" } else { "spv" })
}

fn chunk_path(hash: &str) -> String {
    format!("chunks/{hash}")
}

pub(crate) struct ArchiveWriter {
    zip: ZipWriter<BufWriter<File>>,
    paths: HashSet<String>,
}

impl ArchiveWriter {
    pub(crate) fn new(file: File) -> Self {
        Self { zip: ZipWriter::new(BufWriter::new(file)), paths: HashSet::new() }
    }

    fn add(&mut self, path: String, bytes: &[u8]) -> Result<()> {
        if self.paths.insert(path.clone()) {
            self.zip.start_file(path, SimpleFileOptions::default().compression_level(Some(DEFLATE_LEVEL)))?;
            self.zip.write_all(bytes)?;
        }
        Ok(())
    }

    /// Gives its hash.
    pub(crate) fn add_shader(&mut self, language: Language, shader: &[u8]) -> Result<String> {
        let hash = hash(shader);
        self.add(shader_path(&hash, language), shader)?;
        Ok(hash)
    }

    pub(crate) fn add_data(&mut self, bytes: &[u8]) -> Result<Data> {
        static ZEROS: [u8; CHUNK_BYTES] = [0; _];
        let name = |chunk: &[u8]| if *chunk == ZEROS[..chunk.len()] { String::new() } else { hash(chunk) };
        let chunks: Vec<String> = bytes.par_chunks(CHUNK_BYTES).map(name).collect();
        for (hash, chunk) in chunks.iter().zip(bytes.chunks(CHUNK_BYTES)).filter(|(hash, _)| !hash.is_empty()) {
            self.add(chunk_path(hash), chunk)?;
        }
        Ok(Data { bytes: bytes.len() as u64, chunks })
    }

    pub(crate) fn finish(mut self, manifest: &Manifest) -> Result<File> {
        let json = serde_json::to_vec(manifest)?;
        ensure!(
            json.len() as u64 <= MAX_MANIFEST_BYTES,
            "too many dispatches were kept; limit them with --launch-count"
        );
        self.add(MANIFEST.into(), &json)?;
        Ok(self.zip.finish()?.into_inner()?)
    }
}

/// A part of the file is missing or wrong, so none of it can be trusted.
#[derive(Debug, thiserror::Error)]
#[error("the capture is damaged")]
pub(super) struct Damage;

/// It unpacks only into memory, and only as much as is asked for.
pub(super) struct Archive(Mutex<ZipArchive<File>>);

impl Archive {
    pub(super) fn open(file: File) -> Result<(Self, Manifest)> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        const NO_CAPTURE: &str = "it is not a whole file of `gpumem capture`";
        let archive = Self(Mutex::new(ZipArchive::new(file).context(NO_CAPTURE)?));
        let json = archive.read(MANIFEST, MAX_MANIFEST_BYTES).context(NO_CAPTURE)?;
        let Version { format } = serde_json::from_slice(&json).context(NO_CAPTURE)?;
        ensure!(
            format <= FORMAT,
            "it is in format {format}, and this gpumem reads up to format {FORMAT}; install a newer one"
        );
        let manifest: Manifest = serde_json::from_slice(&json).context(NO_CAPTURE)?;
        manifest.check().context("it is damaged")?;
        Ok((archive, manifest))
    }

    fn read(&self, path: &str, limit_bytes: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut zip = self.0.lock();
        let entry = zip.by_name(path).with_context(|| format!("the capture lacks {path}"))?;
        entry
            .take(limit_bytes + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("the capture's {path} is damaged"))?;
        ensure!(bytes.len() as u64 <= limit_bytes, "the capture's {path} passes the limit of {}", Bytes(limit_bytes));
        Ok(bytes)
    }

    pub(super) fn shader(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        self.read(&shader_path(&kernel.shader, kernel.language), MAX_SHADER_BYTES)
    }

    /// Its first bytes, into `target`, which is zero.
    pub(super) fn read_into(&self, data: &Data, target: &mut [u8]) -> Result<()> {
        for (hash, target) in
            data.chunks.iter().zip(target.chunks_mut(CHUNK_BYTES)).filter(|(hash, _)| !hash.is_empty())
        {
            let chunk = self.read(&chunk_path(hash), CHUNK_BYTES as u64).context(Damage)?;
            target.copy_from_slice(chunk.get(..target.len()).context(Damage)?);
        }
        Ok(())
    }

    pub(super) fn data(&self, data: &Data) -> Result<Vec<u8>> {
        let mut bytes = zeroed_vec(data.bytes as usize)?;
        self.read_into(data, &mut bytes)?;
        Ok(bytes)
    }
}
