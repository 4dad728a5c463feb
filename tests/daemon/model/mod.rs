//! Random management calls and visits on the real binary, checked against a plain model.
//!
//! `state/` is the model, which does no I/O. Each function in `steps/` draws one call, asks the
//! model what must come of it, makes the call and compares. To cover a new call, write such a
//! function and list it in [`steps::ALL`].
//!
//! A failure shows every call that led to it. To repeat it, or to search further:
//!
//! ```sh
//! MODEL_SEED=7 MODEL_STEPS=20000 cargo test --test daemon model::
//! ```

mod draw;
mod run;
mod state;
mod steps;

use run::Run;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn visitors_keys_and_reports_get_what_the_model_says() {
    let (seed, count) = (setting("MODEL_SEED", 1), setting("MODEL_STEPS", 1000));
    println!("MODEL_SEED={seed}");
    let mut run = Run::start(seed);
    steps::prepare(&mut run);
    let by_weight = steps::ALL.iter().flat_map(|&(weight, step)| std::iter::repeat_n(step, weight));
    let by_weight = Vec::from_iter(by_weight);
    for _ in 0..count {
        run.model.step += 1;
        run.pick(&by_weight)(&mut run);
    }
    steps::conclude(&mut run);
}
