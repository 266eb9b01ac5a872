//! Divides a GPU's compute units between a read and the decode steps that run beside it.
//!
//! A **unit** is what the runtime counts as a multiprocessor. On RDNA (`gfx10` and later) that is a
//! workgroup processor, which is a pair of compute units. Linux's driver has a mask bit for each
//! compute unit of the pair.

/// HIP 5.7: the first runtime that takes a mask with one bit for each unit, and doubles the bits
/// itself on RDNA. An older runtime passes the mask to Linux's driver unchanged.
const WIDENS_MASKS: u32 = 50_700_000;

/// The multiprocessors, here called units, that a read may use while requests decode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Confinement {
    /// How many of the GPU's multiprocessors the read may use.
    pub units: usize,
    /// The compute unit (CU) mask that confines a GPU stream to the units that the read may use.
    pub mask: Vec<u32>,
}

impl Confinement {
    /// Divides a GPU's multiprocessors, of which it has `units`, between a read and the decode
    /// steps. `major` is the GPU's major architecture version, and `version` is the HIP runtime's.
    /// Returns `None` if there are too few multiprocessors to divide.
    pub fn new(units: usize, major: u32, version: u32) -> Option<Self> {
        // A mask's bits go round-robin to up to eight dies. The number of units that the read
        // leaves free is therefore a multiple of eight, so that every die gives up the same number.
        let spare = (units >= 32).then(|| (units / 8 + 4) / 8 * 8)?;
        let bits = if major >= 10 && version < WIDENS_MASKS { 2 } else { 1 };
        let mut mask = vec![0; (bits * units).div_ceil(32)];
        (bits * spare..bits * units).for_each(|bit| mask[bit / 32] |= 1 << (bit % 32));
        Some(Self { units: units - spare, mask })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the GPU's `units` (multiprocessors) a GPU stream with this CU `mask` runs on, by
    /// the rules of ROCm's runtime and of Linux's driver.
    fn enabled(mask: &[u32], units: usize, major: u32, version: u32) -> usize {
        let bits = mask.iter().flat_map(|word| (0..32).map(move |bit| word >> bit & 1 == 1));
        let per_unit = if major >= 10 { 2 } else { 1 };
        let copies = if version >= 50_700_000 { per_unit } else { 1 };
        let for_linux: Vec<_> = bits.flat_map(|bit| vec![bit; copies]).collect();
        let each = for_linux.chunks(per_unit).take(units);
        assert!(each.clone().all(|pair| pair.first() == pair.last()), "Linux refuses half a pair");
        each.filter(|unit| unit[0]).count()
    }

    #[test]
    fn a_read_gets_the_planned_units_whether_or_not_they_are_pairs() {
        for (major, version) in [9, 10, 11, 12].into_iter().flat_map(|major| {
            [50_221_153, 50_631_061, 50_731_921, 60_342_134].map(|version| (major, version))
        }) {
            assert_eq!(Confinement::new(31, major, version), None);
            for units in 32..400 {
                let planned = Confinement::new(units, major, version).unwrap();
                let found = enabled(&planned.mask, units, major, version);
                assert_eq!(found, planned.units, "of {units} on gfx{major} under {version}");
                let spare = units - found;
                assert!((units / 12..=units / 4).contains(&spare), "{spare} of {units}");
            }
        }
    }
}
