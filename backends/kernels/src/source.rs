//! Puts the sources and the sizes together into one program.

use crate::tile::Geometry;
use crate::{
    CHOOSE_ROWS, DECODE_STAGES, Ending, MOST_EXPERTS, PAGE, READ_STAGES, READ_THREADS, ROW_THREADS,
    STEP, Tile, WEIGHT_ROWS, read_queries,
};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../sources/", $name)))),*]
    };
}

/// The name and the text of each file that a [`program`] includes.
pub const FILES: &[(&str, &str)] = files![
    "vendor.cuh",
    "numbers.cuh",
    "table.cuh",
    "softmax.cuh",
    "attention.cu",
    "matmul.cu",
    "routing.cu",
    "rows.cu",
];

/// The C++17 source of every kernel, for one of the [`HEAD_SIZES`](crate::HEAD_SIZES).
pub fn program(head_size: usize) -> String {
    let sizes = [
        ("HEAD", head_size),
        ("PAGE", PAGE),
        ("STEP", STEP),
        ("WEIGHT_ROWS", WEIGHT_ROWS),
        ("MOST_EXPERTS", MOST_EXPERTS),
        ("CHOOSE_ROWS", CHOOSE_ROWS),
        ("ROW_THREADS", ROW_THREADS),
        ("READ_THREADS", READ_THREADS),
        ("READ_QUERIES", read_queries(head_size)),
        ("READ_STAGES", READ_STAGES),
        ("DECODE_STAGES", DECODE_STAGES),
        ("STORE", Ending::Store as usize),
        ("GATE", Ending::Gate as usize),
        ("ADD", Ending::Add as usize),
        ("SCORES", Ending::Scores as usize),
    ];
    let sizes = sizes.map(|(name, size)| format!("constexpr int {name} = {size};\n"));
    let tiles = [("LARGE", Tile::Large), ("MEDIUM", Tile::Medium), ("SMALL", Tile::Small)];
    let tiles = tiles.map(|(name, tile)| {
        let Geometry { height, width, warps_down, warps_across, stages } = tile.geometry();
        format!("#define {name}_TILE {height}, {width}, {warps_down}, {warps_across}, {stages}\n")
    });
    let includes = FILES.iter().map(|(name, _)| format!("#include \"{name}\"\n"));
    sizes.into_iter().chain(tiles).chain(includes).collect()
}
