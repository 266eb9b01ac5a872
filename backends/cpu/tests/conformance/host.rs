//! Checks the CPU's `HostCores`, which multiplies by experts that another device has stored in host
//! memory, against a float64 reference.

use half::bf16;
use laneway_cpu::Isa;
use laneway_device::host::{HostCores, HostExperts, Projection, Route, Runs};
use laneway_device::{Dtype, Tensor};

use crate::cpu;

/// A row of weights is stored in runs of `RUN` numbers, each followed by `GAP` unused bytes.
const RUN: usize = 256;
const GAP: usize = 6;

struct Matrix {
    dtype: Dtype,
    columns: usize,
    bytes: Vec<u8>,
    numbers: Vec<f32>,
}

impl Matrix {
    fn new(dtype: Dtype, rows: usize, columns: usize, seed: u64) -> Self {
        let noise = (seed << 20..).map(|at| (at * at % 10_007) as u8);
        let size = dtype.size_of((rows * columns) as u64).unwrap() as usize;
        let stored: Vec<u8> = match dtype {
            Dtype::Bf16 => {
                let number = |byte: u8| bf16::from_f32(f32::from(byte as i8) / 1024.0);
                noise.flat_map(|byte| number(byte).to_le_bytes()).take(size).collect()
            }
            // The mask clears the high exponent bits, so that any two bytes are a small number when
            // they are read as a block's f16 scale.
            _ => noise.map(|byte| byte & 0x9f).take(size).collect(),
        };
        let numbers = Tensor::new(dtype, rows, columns, &stored).unwrap().to_f32();
        let mut matrix = Self { dtype, columns, bytes: Vec::new(), numbers };
        let stride = matrix.stride();
        for run in stored.chunks(stored.len() / rows).flat_map(|row| row.chunks(stride - GAP)) {
            matrix.bytes.extend(run.iter().chain([0xff].iter().cycle()).take(stride));
        }
        matrix
    }

    fn stride(&self) -> usize {
        RUN / self.dtype.block() * self.dtype.size() + GAP
    }

    fn times(&self, x: &[f64]) -> Vec<f64> {
        let dot = |row: &[f32]| row.iter().zip(x).map(|(&weight, x)| f64::from(weight) * x).sum();
        self.numbers.chunks(self.columns).map(dot).collect()
    }
}

struct Layer(Vec<[Matrix; 3]>);

impl HostExperts for Layer {
    fn size(&self) -> (usize, usize) {
        (self.0[0][2].columns, self.0[0][0].columns)
    }

    fn row(&self, expert: u32, projection: Projection, row: usize) -> Runs<'_> {
        let matrix = &self.0[expert as usize][projection as usize];
        let (dtype, stride) = (matrix.dtype, matrix.stride());
        let bytes = &matrix.bytes[row * matrix.columns.div_ceil(RUN) * stride..];
        Runs { dtype, bytes, length: RUN, stride }
    }
}

#[test]
fn stored_experts_of_every_dtype_are_multiplied_on_every_instruction_set() {
    let routes = [(1, 2), (1, 0), (0, 2)].map(|(expert, row)| Route { expert, row });
    for &dtype in Dtype::ALL.iter().filter(|it| it.is_quantised() || **it == Dtype::Bf16) {
        let (inner, width) = match dtype.block() {
            1 => (261, 301),
            32 => (96, 288),
            _ => (256, 512),
        };
        let expert = |seed: u64| {
            [(inner, width, 0), (inner, width, 1), (width, inner, 2)]
                .map(|(rows, columns, part)| Matrix::new(dtype, rows, columns, 3 * seed + part))
        };
        let (layer, stride) = (Layer(vec![expert(0), expert(1)]), width + 3);
        let x: Vec<_> = (0..3 * stride).map(|at| bf16::from_f32((at as f32).sin())).collect();
        let wanted = routes.map(|Route { expert, row }| {
            let [gate, up, down] = &layer.0[expert as usize];
            let x: Vec<_> = x[row as usize * stride..].iter().map(|it| it.to_f64()).collect();
            let gated = gate.times(&x).into_iter().zip(up.times(&x));
            down.times(
                &gated.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect::<Vec<_>>(),
            )
        });

        for isa in Isa::available() {
            let mut results = vec![bf16::ONE; 3 * stride];
            cpu(isa, 3).multiply(&layer, &routes, stride, &x, &mut results);
            for (found, wanted) in results.chunks(stride).zip(&wanted) {
                let largest = wanted.iter().fold(0.0, |most, it| it.abs().max(most));
                let is_near =
                    |(it, wanted): (&bf16, &f64)| (it.to_f64() - wanted).abs() < largest / 200.0;
                assert!(found.iter().zip(wanted).all(is_near), "{dtype} on {isa}");
                assert_eq!(found[width..], [bf16::ONE; 3]);
            }
        }
    }
}
