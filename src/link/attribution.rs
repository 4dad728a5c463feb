use bytemuck::{Pod, Zeroable};
use uuid::Uuid;

/// What a click records besides its link, in a database that has several tenants.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Attribution {
    tenant: [u8; 16],
    /// All zeros if the link's own target served the click.
    target_id: [u8; 16],
    /// Padded with zeros.
    qr_slug: [u8; Attribution::MAX_SLUG_BYTES],
}

impl Attribution {
    pub const MAX_SLUG_BYTES: usize = 16;

    /// `None` if the slug is too long.
    pub fn new(tenant: Uuid, target_id: Option<Uuid>, slug: &[u8]) -> Option<Self> {
        let mut qr_slug = [0; Self::MAX_SLUG_BYTES];
        qr_slug.get_mut(..slug.len())?.copy_from_slice(slug);
        Some(Self {
            tenant: tenant.into_bytes(),
            target_id: target_id.unwrap_or_default().into_bytes(),
            qr_slug,
        })
    }

    /// The link's owner.
    pub fn tenant(&self) -> Uuid {
        Uuid::from_bytes(self.tenant)
    }

    /// The id of the rule or split arm target that served the click. `None` for the link's own
    /// target.
    pub fn target_id(&self) -> Option<Uuid> {
        Some(Uuid::from_bytes(self.target_id)).filter(|id| !id.is_nil())
    }

    /// Which of the link's QR codes was scanned.
    pub fn qr_slug(&self) -> Option<&[u8]> {
        self.qr_slug.split(|&byte| byte == 0).next().filter(|slug| !slug.is_empty())
    }
}
