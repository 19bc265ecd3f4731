mod commands;
mod files;
mod harness;
mod power_loss;
mod round_trip;
mod sim_tree;
mod text;
