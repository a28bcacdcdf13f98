from tests.checkpoint.kills import Trial


def test_the_output_of_killed_runs_folds_to_the_servers_state(real, namespace, tmp_path):
    trial = Trial(real, namespace, tmp_path, objects=60, seed=1)
    trial.run(kills=12, restart_every=8)
    assert len(trial.fold.state) > 20 and trial.fold.repeats <= 12
