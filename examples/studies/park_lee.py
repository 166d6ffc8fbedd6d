"""Park and Lee's comparison of seven learners, with their Weibull noise and again with truly heavy noise."""

from protocol import print_table, shares, study, sweep, tune

import occupancy as oc

HORIZON = 20
MODEL_BASED = ["ucrl2", "heavy-ucrl2", "p-heavy-ucrl2", "psrl"]
SEVEN = [*MODEL_BASED, "q-learning", "heavy-q-learning", "p-heavy-q-learning"]
NOISES = {"Weibull": "weibull:1.6,1", "Pareto": "pareto:1.3,0.2"}


@study
def main(out, episodes, seeds, jobs):
    settings = {
        f"Episodes of {HORIZON} steps": (SEVEN, {"horizon": HORIZON, "episodes": episodes}),
        "Without episodes": (MODEL_BASED, {"steps": episodes * HORIZON}),
    }
    cases = [(model, noise) for model in ("doublechain", "sixarms") for noise in NOISES]
    for title, (names, length) in settings.items():
        rows = {}
        for model, noise in cases:
            environment = {"name": model, "noise": NOISES[noise], "alpha": 1.2} | length
            tuned = tune(environment, names, out, jobs)
            # The paper gives no prior and no resampling rule for PSRL, so there is nothing to reproduce.
            entries = {(name, "paper"): {"name": name, "preset": "paper"} for name in names if name != "psrl"}
            entries |= {(name, "practical"): {"name": name} for name in names}
            entries |= {(name, "tuned"): tuned[name][0] for name in names}
            results = dict(zip(entries, sweep(environment, entries.values(), seeds, out, jobs), strict=True))
            for (name, variant), runs in results.items():
                rows.setdefault((name, variant), []).append(
                    shares(runs) + f" (x{tuned[name][1]})" * (variant == "tuned")
                )
            if names is SEVEN:
                curves = {f"{name} (practical)": results[name, "practical"] for name in names}
                oc.plot_regret(curves, f"{out}/{model}-{noise.lower()}.png", f"{model}, {noise} noise")
        header = ("learner", "preset", *(f"{model}, {noise}" for model, noise in cases))
        print_table(title, header, ((*key, *cells) for key, cells in rows.items()))


if __name__ == "__main__":
    main()
