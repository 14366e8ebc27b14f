//! Encryption at rest, and the keyed hashes that name chunks and tokens.

use std::str::FromStr;

use aws_lc_rs::aead::{self, Aad, CHACHA20_POLY1305, LessSafeKey, UnboundKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20::{R20, hchacha};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Result};

/// The first byte of all that is sealed, so that a later cipher can be told apart.
const CIPHER_VERSION: u8 = 1;
const NONCE_BYTES: usize = 24;
const HEADER_BYTES: usize = 1 + NONCE_BYTES;

pub(super) type Nonce = [u8; NONCE_BYTES];

#[derive(Clone, PartialEq, Eq)]
pub struct EncryptionKey([u8; 32]);

pub(super) struct Keyring {
    pub key: EncryptionKey,
    /// Stays the same when the encryption key is rotated. Without it, a hash would let a thief test guesses.
    pub hash_key: [u8; 32],
}

impl EncryptionKey {
    pub fn generate() -> Self {
        Self(random())
    }

    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(self.0)
    }

    pub(super) fn seal(&self, plain: &[u8]) -> Vec<u8> {
        let nonce: Nonce = random();
        let mut sealed = Vec::with_capacity(HEADER_BYTES + plain.len() + aead::MAX_TAG_LEN);
        [&[CIPHER_VERSION], &nonce[..], plain].into_iter().for_each(|part| sealed.extend_from_slice(part));
        let (cipher, short_nonce) = self.cipher(&nonce);
        let tag = cipher.seal_in_place_separate_tag(short_nonce, Aad::empty(), &mut sealed[HEADER_BYTES..]);
        sealed.extend_from_slice(tag.expect("the text is below the cipher's 256 GiB").as_ref());
        sealed
    }

    pub(super) fn open(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        let (cipher, short_nonce) = self.cipher(&nonce_of(sealed)?);
        let mut plain = sealed[HEADER_BYTES..].to_vec();
        let length = cipher.open_in_place(short_nonce, Aad::empty(), &mut plain).map_err(|_| Error::WrongKey)?.len();
        plain.truncate(length);
        Ok(plain)
    }

    /// XChaCha20-Poly1305, as draft-irtf-cfrg-xchacha builds it from ChaCha20-Poly1305. The crate that has it whole is
    /// generic, and so several times slower than this assembly in a crate that is optimised for size.
    fn cipher(&self, nonce: &Nonce) -> (LessSafeKey, aead::Nonce) {
        let subkey = hchacha::<R20>(&self.0.into(), &std::array::from_fn::<u8, 16, _>(|index| nonce[index]).into());
        let mut short_nonce = [0; aead::NONCE_LEN];
        short_nonce[4..].copy_from_slice(&nonce[16..]);
        let key = UnboundKey::new(&CHACHA20_POLY1305, &subkey).expect("it has the cipher's 32 bytes");
        (LessSafeKey::new(key), aead::Nonce::assume_unique_for_key(short_nonce))
    }
}

impl FromStr for EncryptionKey {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let bytes = BASE64_STANDARD
            .decode(crate::model::decode_text(text.as_bytes()).unwrap_or_default().trim())
            .ok()
            .and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("an encryption key is 32 bytes in base64, as `openssl rand -base64 32` prints")
    }
}

impl Keyring {
    pub fn seal_record(&self, record: &impl Serialize) -> Vec<u8> {
        self.key.seal(&serde_json::to_vec(record).expect("records have only string keys"))
    }

    pub fn open_record<T: DeserializeOwned>(&self, sealed: &[u8]) -> Result<T> {
        // The position, but not serde's message, which can quote a secret.
        serde_json::from_slice(&self.key.open(sealed)?)
            .map_err(|error| Error::corrupt(format!("a {} at byte {}", std::any::type_name::<T>(), error.column())))
    }

    pub fn hash(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new_keyed(&self.hash_key);
        for part in parts {
            hasher.update(part);
        }
        hasher.finalize().into()
    }
}

pub(super) fn nonce_of(sealed: &[u8]) -> Result<Nonce> {
    let nonce = sealed.strip_prefix(&[CIPHER_VERSION]).and_then(<[u8]>::first_chunk);
    nonce.copied().ok_or_else(|| Error::corrupt("a sealed value has an unknown form"))
}

pub(super) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system provides randomness");
    bytes
}

#[cfg(test)]
mod tests {
    use chacha20poly1305::XChaCha20Poly1305;
    use chacha20poly1305::aead::{Aead, KeyInit};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_cipher_is_xchacha20_poly1305(key: [u8; 32], plain in prop::collection::vec(any::<u8>(), 0..3000), flip: usize) {
            let mut sealed = EncryptionKey(key).seal(&plain);
            let reference = XChaCha20Poly1305::new(&key.into()).encrypt(&nonce_of(&sealed).unwrap().into(), &plain[..]);
            prop_assert_eq!(&sealed[HEADER_BYTES..], &reference.unwrap()[..]);
            prop_assert_eq!(EncryptionKey(key).open(&sealed).unwrap(), plain);

            let place = flip % sealed.len();
            prop_assert!(EncryptionKey(key).open(&sealed[..place]).is_err());
            sealed[place] ^= 1;
            prop_assert!(EncryptionKey(key).open(&sealed).is_err());
        }
    }
}
