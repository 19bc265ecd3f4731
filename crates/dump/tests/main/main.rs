mod dumps;
mod sample;
