mod copies;
mod dumps;
mod sample;
